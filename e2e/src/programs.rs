//! Finds the programs that tests run, installing each once into the user's cache folder.

use std::env;
use std::fs::{self, File};
use std::io::{Error, ErrorKind, Result};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::download::{Release, run};

const KUBERNETES: &str = "1.34.3";
const ETCD: &str = "3.6.5";
const HELM: &str = "4.2.0";
const PROMETHEUS: &str = "2.34.0";

/// The path of `etcd`, `kubectl`, a `kube-*` server, `helm` or `prometheus`.
///
/// It is taken from the folder `KUBE_BIN`, else from the cache folder. There it is installed with `micromamba` if the
/// machine has that, and otherwise downloaded from its project's own release.
#[track_caller]
pub fn program(name: &str) -> PathBuf {
    match find(name) {
        Ok(path) => path,
        Err(error) => panic!("cannot get {name}: {error}\nKUBE_BIN may name a folder that holds it"),
    }
}

fn find(name: &str) -> Result<PathBuf> {
    let (set, packages) = match name {
        "helm" => (format!("helm-{HELM}"), format!("kubernetes-helm={HELM}")),
        "prometheus" => (format!("prometheus-{PROMETHEUS}"), format!("prometheus={PROMETHEUS}")),
        _ => (
            format!("kubernetes-{KUBERNETES}"),
            format!("kubernetes-server={KUBERNETES} kubernetes-client={KUBERNETES} etcd"),
        ),
    };
    if let Some(given) = env::var_os("KUBE_BIN").map(|folder| Path::new(&folder).join(name)) {
        if given.exists() {
            return Ok(given);
        }
        if set.starts_with("kubernetes") {
            return Err(Error::other(format!("{} does not exist", given.display())));
        }
    }
    let cache = cache_folder()?;
    let prefix = cache.join(&set);
    let path = prefix.join("bin").join(name);
    fs::create_dir_all(&cache)?;
    let lock = File::create(cache.join(format!("{set}.lock")))?;
    lock.lock()?;
    if !path.exists() {
        eprintln!("Installing {name} in {}", prefix.display());
        let create = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
        // micromamba refuses a folder that downloads have begun to fill.
        if prefix.exists() && !prefix.join("conda-meta").exists() {
            return release(name)?.install(&path).map(|()| path);
        }
        match run(Command::new("micromamba").args(create).arg(&prefix).args(packages.split(' '))) {
            Err(error) if error.kind() == ErrorKind::NotFound => release(name)?.install(&path)?,
            other => other?,
        }
    }
    Ok(path)
}

fn cache_folder() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    chosen.or_else(|| Some(env::home_dir()?.join(".cache"))).ok_or_else(|| Error::other("there is no home folder"))
}

fn release(name: &str) -> Result<Release> {
    let platform = match (env::consts::OS, env::consts::ARCH) {
        ("linux", "x86_64") => "linux-amd64",
        ("linux", "aarch64") => "linux-arm64",
        (os, arch) => return Err(Error::other(format!("it is not released for {os} on {arch}; install micromamba"))),
    };
    let archive = |site: &str, stem: &str, sums: &str, folder: &str| Release {
        url: format!("{site}/{stem}.tar.gz"),
        sums_url: format!("{site}/{sums}"),
        member: Some(format!("{folder}/{name}")),
    };
    Ok(match name {
        "etcd" => {
            let stem = format!("etcd-v{ETCD}-{platform}");
            archive(&format!("https://github.com/etcd-io/etcd/releases/download/v{ETCD}"), &stem, "SHA256SUMS", &stem)
        }
        "helm" => {
            let stem = format!("helm-v{HELM}-{platform}");
            archive("https://get.helm.sh", &stem, &format!("{stem}.tar.gz.sha256sum"), platform)
        }
        "prometheus" => {
            let site = format!("https://github.com/prometheus/prometheus/releases/download/v{PROMETHEUS}");
            let stem = format!("prometheus-{PROMETHEUS}.{platform}");
            archive(&site, &stem, "sha256sums.txt", &stem)
        }
        _ => {
            let url = format!("https://dl.k8s.io/release/v{KUBERNETES}/bin/{}/{name}", platform.replace('-', "/"));
            Release { sums_url: format!("{url}.sha256"), url, member: None }
        }
    })
}
