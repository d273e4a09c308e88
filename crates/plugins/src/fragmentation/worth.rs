//! What a node's free accelerators are worth to the pods that usually run on nodes like it.
//!
//! Worth is counted in accelerators. The constants were chosen on shuffles and variants of Alibaba's
//! `cluster-trace-gpu-v2023`. Halving or doubling one moves the share of GPUs in use by a few tenths of a percent.

use std::sync::Arc;

use smallvec::SmallVec;
use stowage_framework::{DeviceShare, Share};

use super::ask::Ask;
use super::stock::{Free, Stock};
use crate::dynamic_resources::Take;

const WHOLE: Share = DeviceShare::WHOLE;

/// The chance that no further pod comes for the rest of a device. It discounts a rest that only rare pods fit.
const NO_MORE_PODS: f32 = 0.015;

/// How much of an accelerator's worth depends on there being cpu and memory to go with it. It is not all, since other
/// pods than the one at hand may need less.
const FED: f32 = 0.55;

/// What each accelerator but the first gains while all of its node's are free. It keeps nodes whole for gangs, whether or
/// not one has been seen.
const UNTOUCHED: f32 = 0.015;

/// What accelerators gain from lying on a node that is free in other ways too. So the fuller of two nodes loses less.
const TOGETHER: f32 = 0.03;

/// The least that the usual pods weigh in those two, so that they hold on a node that no pod seen so far could use.
const LEAST_WEIGHT: f32 = 0.05;

/// A key is a loss in these parts of an accelerator. Smaller differences are noise.
const KEYS_AN_ACCELERATOR: f32 = 10_000.0;

/// Sizes are summed in so many lanes, which the compiler turns into vector instructions. The order of the additions is
/// fixed by that, so every machine gets the same sum.
const LANES: usize = 8;

/// A usual size of pod.
#[derive(Clone, Copy, Debug)]
pub(super) struct Size {
    pub cpu: f32,
    pub memory: f32,
    pub accelerators: f32,
}

/// A node's room, as the sizes see it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Room {
    cpu: f32,
    memory: f32,
    /// The accelerators that pods could be expected to use.
    usable: f32,
    /// The most that one pod could get.
    largest: f32,
}

impl Size {
    /// What `room` is worth to pods of this size alone.
    pub fn worth(self, room: Room) -> f32 {
        Fit::of(self).worth(room)
    }
}

/// A size, with the divisions done.
#[derive(Clone, Copy)]
struct Fit {
    size: Size,
    per_cpu: f32,
    per_byte: f32,
}

impl Fit {
    fn of(size: Size) -> Self {
        Self {
            size,
            per_cpu: size.accelerators / size.cpu.max(1.0),
            per_byte: size.accelerators / size.memory.max(1.0),
        }
    }

    #[inline(always)]
    fn worth(self, room: Room) -> f32 {
        let lesser = |a: f32, b: f32| if a < b { a } else { b };
        let fed = lesser(room.usable, lesser(room.cpu * self.per_cpu, room.memory * self.per_byte));
        let Size { cpu, memory, accelerators } = self.size;
        let fits = (cpu <= room.cpu) & (memory <= room.memory) & (accelerators <= room.largest);
        if fits { (1.0 - FED) * room.usable + FED * fed } else { 0.0 }
    }
}

/// Some weighted sizes, field by field.
#[derive(Clone, Copy, Debug, Default)]
struct Block {
    cpu: [f32; LANES],
    memory: [f32; LANES],
    accelerators: [f32; LANES],
    per_cpu: [f32; LANES],
    per_byte: [f32; LANES],
    weight: [f32; LANES],
}

/// The usual pods of one kind of node.
#[derive(Debug)]
pub(super) struct UsualPods {
    /// For each share that may be free of a device, how much of the device pods can be expected to use.
    usable: Box<[f32]>,
    blocks: Vec<Block>,
    weight: f32,
}

impl UsualPods {
    /// Pods that take these shares of a device, each so often. They have no sizes yet.
    pub fn taking(shares: &[(Share, f32)]) -> Self {
        let all: f32 = shares.iter().map(|(_, pods)| pods).sum();
        let mut usable = vec![0.0; usize::from(WHOLE) + 1];
        for free in 1..WHOLE {
            // The next pod that fits takes its share, and leaves a rest whose use is known already.
            let (mut used, mut pods_that_fit) = (0.0, NO_MORE_PODS * all.max(1.0));
            for (share, pods) in shares.iter().filter(|(share, _)| *share <= free) {
                used += pods * (fraction(*share) + usable[usize::from(free - share)]);
                pods_that_fit += pods;
            }
            usable[usize::from(free)] = used / pods_that_fit;
        }
        usable[usize::from(WHOLE)] = 1.0;
        Self { usable: usable.into(), blocks: Vec::new(), weight: 0.0 }
    }

    /// Gives them their sizes, each with its weight.
    pub fn weigh(&mut self, sizes: &[(Size, f32)]) {
        self.weight = sizes.iter().map(|(_, weight)| weight).sum();
        for chunk in sizes.chunks(LANES) {
            let mut block = Block::default();
            for (lane, (size, weight)) in chunk.iter().enumerate() {
                let fit = Fit::of(*size);
                block.cpu[lane] = size.cpu;
                block.memory[lane] = size.memory;
                block.accelerators[lane] = size.accelerators;
                block.per_cpu[lane] = fit.per_cpu;
                block.per_byte[lane] = fit.per_byte;
                block.weight[lane] = *weight;
            }
            self.blocks.push(block);
        }
    }

    fn usable(&self, free: Share) -> f32 {
        self.usable[usize::from(free.min(WHOLE))]
    }

    /// Ranks a device by the use that is lost by taking a share of it, and then by how much of it is free.
    pub fn device_cost(&self, free: Share, taken: Share) -> i32 {
        let loss = self.usable(free) - self.usable(free.saturating_sub(taken));
        key(loss) * (i32::from(WHOLE) + 1) + i32::from(free)
    }

    pub fn room(&self, free: &Free) -> Room {
        let in_parts: f32 = free.parts.iter().map(|part| self.usable(*part)).sum();
        let largest_part = fraction(free.parts.iter().copied().max().unwrap_or(0));
        let whole = free.whole as f32;
        Room {
            cpu: free.cpu as f32,
            memory: free.memory as f32,
            usable: whole + in_parts,
            largest: whole.max(largest_part),
        }
    }

    fn worth(&self, free: &Free, stock: &Stock) -> f32 {
        let room = self.room(free);
        let mut sums = [0.0; LANES];
        for it in &self.blocks {
            for (lane, sum) in sums.iter_mut().enumerate() {
                let size = Size { cpu: it.cpu[lane], memory: it.memory[lane], accelerators: it.accelerators[lane] };
                let fit = Fit { size, per_cpu: it.per_cpu[lane], per_byte: it.per_byte[lane] };
                *sum += it.weight[lane] * fit.worth(room);
            }
        }
        let share_free = (room.cpu / stock.cpu.max(1) as f32).min(room.memory / stock.memory.max(1) as f32);
        let mut for_gangs = TOGETHER * room.usable * share_free;
        if free.whole == stock.accelerators {
            for_gangs += UNTOUCHED * (room.usable - 1.0);
        }
        sums.iter().sum::<f32>() + self.weight.max(LEAST_WEIGHT) * for_gangs
    }

    /// Takes from the devices that [`UsualPods::device_cost`] ranks first, unless too few have room.
    fn take(&self, Take { devices, share }: Take, free: &mut Free, stock: &Stock) -> Option<()> {
        let devices = devices.unwrap_or(stock.accelerators);
        if share == WHOLE {
            free.whole = free.whole.checked_sub(devices)?;
            return Some(());
        }
        // A request takes each device once, so the rests are set aside until it is met.
        let mut rests = SmallVec::<[Share; 8]>::new();
        for _ in 0..devices {
            let offered = free.parts.iter().copied().chain((free.whole > 0).then_some(WHOLE));
            let best = offered.filter(|part| *part >= share).min_by_key(|part| self.device_cost(*part, share))?;
            match free.parts.iter().position(|part| *part == best) {
                Some(at) => _ = free.parts.swap_remove(at),
                None => free.whole -= 1,
            }
            rests.push(best - share);
        }
        free.parts.extend(rests);
        Some(())
    }
}

pub(super) fn key(loss: f32) -> i32 {
    (loss * KEYS_AN_ACCELERATOR + 0.5) as i32
}

pub(super) fn fraction(share: Share) -> f32 {
    f32::from(share) / f32::from(WHOLE)
}

/// A node that has accelerators free, and what they are worth as it stands.
pub(super) struct Appraisal {
    stock: Stock,
    usual: Arc<UsualPods>,
    worth: f32,
}

impl Appraisal {
    pub fn new(stock: Stock, usual: Arc<UsualPods>) -> Self {
        Self { worth: usual.worth(&stock.free, &stock), stock, usual }
    }

    /// The worth that a pod would take away, unless it does not seem to fit.
    pub fn loss(&self, ask: &Ask) -> Option<f32> {
        let Self { stock, usual, worth } = self;
        let Free { cpu, memory, whole, ref parts } = stock.free;
        if ask.cpu > cpu || ask.memory > memory {
            return None;
        }
        let parts = SmallVec::from_slice(parts);
        let mut free = Free { cpu: cpu - ask.cpu, memory: memory - ask.memory, whole, parts };
        ask.gear.takes(stock).try_for_each(|take| usual.take(take, &mut free, stock))?;
        Some(worth - usual.worth(&free, stock))
    }
}
