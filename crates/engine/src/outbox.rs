//! The commands that the driver has yet to take.

use crate::protocol::{Command, Ticket};

/// Collects commands in order, and numbers those that get a reply.
#[derive(Default)]
pub(crate) struct Outbox {
    commands: Vec<Command>,
    last_ticket: Ticket,
}

impl Outbox {
    /// Issues a command that gets no reply.
    pub fn send(&mut self, command: Command) {
        self.commands.push(command);
    }

    /// Issues a command, and returns the ticket that its reply will carry. The caller remembers what it was for.
    pub fn ask(&mut self, command: impl FnOnce(Ticket) -> Command) -> Ticket {
        self.last_ticket += 1;
        self.commands.push(command(self.last_ticket));
        self.last_ticket
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Command> + use<'_> {
        self.commands.drain(..)
    }
}
