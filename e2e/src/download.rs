//! Downloads a program from its project's own release, and checks the published sum.

use std::fs::{self, Permissions};
use std::io::{Error, Result};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use ring::digest::{SHA256, digest};

/// Where a program is published.
pub(crate) struct Release {
    pub(crate) url: String,
    /// A bare SHA-256 sum, or lines of sums and file names.
    pub(crate) sums_url: String,
    /// The program's path in the archive, if `url` is one.
    pub(crate) member: Option<String>,
}

impl Release {
    /// Puts the program at `destination`, whole or not at all.
    pub(crate) fn install(&self, destination: &Path) -> Result<()> {
        let folder = destination.parent().unwrap_or(destination);
        fs::create_dir_all(folder)?;
        let scratch = tempfile::tempdir_in(folder)?;
        let (download, sums) = (scratch.path().join("download"), scratch.path().join("sums"));
        fetch(&self.sums_url, &sums)?;
        fetch(&self.url, &download)?;
        self.check(&fs::read(&download)?, &fs::read_to_string(sums)?)?;
        let program = match &self.member {
            None => download,
            Some(member) => {
                run(Command::new("tar").arg("-xzf").arg(download).arg("-C").arg(scratch.path()).arg(member))?;
                scratch.path().join(member)
            }
        };
        fs::set_permissions(&program, Permissions::from_mode(0o755))?;
        fs::rename(program, destination)
    }

    fn check(&self, content: &[u8], sums: &str) -> Result<()> {
        let actual: String = digest(&SHA256, content).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        let file = self.url.rsplit('/').next();
        let published = sums.lines().find_map(|line| {
            let mut words = line.split_whitespace();
            words.next().filter(|_| words.next().is_none_or(|name| Some(name) == file))
        });
        if published == Some(&actual) {
            return Ok(());
        }
        Err(Error::other(format!("{} has the sum {actual}, not {}", self.url, published.unwrap_or("a published one"))))
    }
}

fn fetch(url: &str, file: &Path) -> Result<()> {
    let limits = ["--connect-timeout", "30", "--max-time", "1800", "--retry", "2", "--proto-redir", "=https"];
    run(Command::new("curl").arg("-fsSL").args(limits).args(["--noproxy", "127.0.0.1", url, "-o"]).arg(file))
}

/// Runs `command` to its end. The error is `NotFound` only if the program is.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let output = command.output().map_err(|error| Error::new(error.kind(), format!("{command:?}: {error}")))?;
    if output.status.success() {
        return Ok(());
    }
    Err(Error::other(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr).trim())))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::path::PathBuf;

    use super::*;

    /// The SHA-256 sum of `abc`.
    const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    /// Serves the files in `folder` on loopback, and returns the address.
    fn serve(folder: PathBuf) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let reply = match fs::read(folder.join(&head[0].split(' ').nth(1).unwrap()[1..])) {
                    Ok(body) => [b"HTTP/1.0 200 OK\r\n\r\n".to_vec(), body].concat(),
                    Err(_) => b"HTTP/1.0 404 Not Found\r\n\r\n".to_vec(),
                };
                stream.write_all(&reply).unwrap();
            }
        });
        address
    }

    #[test]
    fn only_a_program_with_the_published_sum_is_installed() {
        let (site, home) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let address = serve(site.path().to_owned());
        for (name, content) in [("good", "abc"), ("altered", "abd"), ("sum", ABC)] {
            fs::write(site.path().join(name), content).unwrap();
        }
        let install = |name: &str| {
            Release { url: format!("{address}/{name}"), sums_url: format!("{address}/sum"), member: None }
                .install(&home.path().join(name))
        };

        assert!(install("altered").unwrap_err().to_string().contains(&format!("not {ABC}")));
        assert!(install("absent").unwrap_err().to_string().contains("404"));
        assert_eq!(fs::read_dir(home.path()).unwrap().count(), 0);

        install("good").unwrap();
        assert_eq!(fs::read(home.path().join("good")).unwrap(), b"abc");
    }

    #[test]
    fn a_program_is_taken_out_of_its_archive() {
        let site = tempfile::tempdir().unwrap();
        let address = serve(site.path().to_owned());
        fs::create_dir(site.path().join("v1")).unwrap();
        fs::write(site.path().join("v1/etcd"), "#!/bin/sh\n").unwrap();
        run(Command::new("tar").args(["-czf", "etcd.tar.gz", "v1"]).current_dir(site.path())).unwrap();
        let sum = digest(&SHA256, &fs::read(site.path().join("etcd.tar.gz")).unwrap());
        let sum = format!("{sum:?}").replace("SHA256:", "");
        fs::write(site.path().join("sums"), format!("{ABC}  etcd.zip\n{sum}  etcd.tar.gz\n")).unwrap();

        let (url, sums_url) = (format!("{address}/etcd.tar.gz"), format!("{address}/sums"));
        let destination = site.path().join("bin/etcd");
        Release { url, sums_url, member: Some("v1/etcd".to_owned()) }.install(&destination).unwrap();
        run(&mut Command::new(destination)).unwrap();
    }
}
