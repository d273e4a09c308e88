//! A real etcd, kube-apiserver and kube-controller-manager on loopback, and what tests need around them.
//!
//! Nodes are objects only: no kubelet runs, though [`Cluster::kubelet`] plays one. The helpers are synchronous, take
//! and give JSON, and panic with the server's words when a call fails. Every process and file goes away with its
//! [`Cluster`], or with this process, however that ends.
//!
//! ```no_run
//! use stowage_e2e::{Cluster, node, pod};
//!
//! let cluster = Cluster::shared();
//! cluster.create_all([node("a", "4", "8Gi"), pod("web", "1")]);
//! let _stowage = cluster.stowage();
//! assert_eq!(cluster.bound("web"), "a");
//! ```

mod api;
mod cluster;
mod control_plane;
mod download;
mod endpoint;
mod kubelet;
mod objects;
mod process;
mod programs;
mod proxy;
mod reset;
mod scheduler;
mod server;
mod wait;

pub use api::Api;
pub use cluster::{Cluster, Shared};
pub use control_plane::Options;
pub use endpoint::{Endpoint, Refusal, runtime};
pub use kubelet::Kubelet;
pub use objects::{Object, deployment, documents, node, pod, repository};
pub use process::{Process, free_port};
pub use programs::program;
pub use proxy::{Fault, Proxy};
pub use scheduler::{Stowage, stowage_binary};
pub use server::Server;
pub use wait::{stays, until, until_some, within};
