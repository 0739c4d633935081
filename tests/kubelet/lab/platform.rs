//! docker/kubernetes/platform, with 20 Services in three namespaces.

use std::fs::File;

use super::cluster::{Cluster, work_dir};
use super::manifests::Manifests;
use super::namespace::{Namespace, Pod};
use super::traffic::User;
use super::{SESSION_IDLE, eventually};

/// `web` and `checkout` of `shop` are as shipped. Every other app is `web` with one pod and no annotation.
const TEAMS: [(&str, &[&str]); 3] = [
    ("shop", &["web", "checkout", "api", "cart", "search", "stock", "users"]),
    ("blog", &["api", "drafts", "feeds", "posts", "search", "tags", "users"]),
    ("mail", &["api", "drafts", "inbox", "outbox", "search", "users"]),
];

/// An app: a Service and a Deployment of one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Service {
    pub namespace: Namespace,
    pub name: &'static str,
}

impl Service {
    pub const fn new(namespace: &'static str, name: &'static str) -> Self {
        Self { namespace: Namespace(namespace), name }
    }

    pub fn pods(self) -> Vec<Pod> {
        self.namespace.pods(self.name)
    }

    pub fn pod_names(self) -> Vec<String> {
        self.namespace.pod_names(self.name)
    }

    pub fn has_pod(self, name: &str) -> bool {
        self.namespace.has_pod(self.name, name)
    }

    #[track_caller]
    pub fn until_settled(self) {
        self.namespace.until_settled(self.name);
    }

    pub fn annotate(self, annotation: &str) {
        self.namespace.kubectl(&format!("annotate --overwrite service/{} {annotation}", self.name));
    }
}

pub struct Platform {
    pub edge: Namespace,
    manifests: Manifests,
}

impl Platform {
    /// The first test to ask sets it up. Each test leaves it as it was.
    pub fn on(cluster: &Cluster) -> Self {
        let platform = Self { edge: Namespace("edge"), manifests: Manifests::named("platform") };
        let (lock, installed) = (work_dir().join("platform.lock"), work_dir().join("platform.installed"));
        let lock = File::create(lock).unwrap();
        lock.lock().unwrap();
        if !installed.exists() {
            platform.write_manifests();
            platform.install();
            File::create(installed).unwrap();
        }
        cluster.note("the platform is up");
        platform
    }

    pub fn services(&self) -> impl Iterator<Item = Service> + use<> {
        TEAMS.into_iter().flat_map(|(team, apps)| apps.iter().map(move |app| Service::new(team, app)))
    }

    pub fn user_of(&self, service: Service) -> User {
        User::new(self.edge.front(), &format!("{}.{}.example.com", service.name, service.namespace.0))
    }

    /// Brings back an app as its team first applied it.
    pub fn restore(&self, service: Service) {
        self.manifests.apply(app_folder(service));
        service.until_settled();
    }

    fn write_manifests(&self) {
        let files = &self.manifests;
        files.copy();
        files.write("platform/peer.token", "a-token-for-the-tests-alone");
        let idle = format!("session_idle = \"{}s\"", SESSION_IDLE.as_secs());
        files.edit("platform/drainward.toml", "session_idle = \"15m\"", &idle);
        files.edit("platform/apps/checkout.yaml", "step-time: 1m", "step-time: 2s");
        files.edit("platform/apps/checkout.yaml", "verify-for: 2m", "verify-for: 2s");

        for (team, _) in TEAMS {
            for file in ["kustomization.yaml", "team.yaml"] {
                let text = files.read(&format!("platform/team/{file}")).replace("shop", team);
                files.write(&format!("platform/team-{team}/{file}"), &text);
            }
        }
        let mut all_apps = String::from("resources:\n");
        for service in self.services() {
            self.write_app(service);
            all_apps += &format!("  - ../{}\n", app_folder(service));
        }
        files.write("all-apps/kustomization.yaml", &all_apps);
    }

    fn write_app(&self, service: Service) {
        let (files, folder) = (&self.manifests, app_folder(service));
        let (kustomization, app) = (format!("{folder}/kustomization.yaml"), format!("{folder}/app.yaml"));
        files.write(&kustomization, &files.read("platform/apps/kustomization.yaml"));
        files.edit(&kustomization, "namespace: shop", &format!("namespace: {}", service.namespace.0));
        files.edit(&kustomization, "web.yaml\n  - checkout.yaml", "app.yaml");
        if ["web", "checkout"].contains(&service.name) {
            files.write(&app, &files.read(&format!("platform/apps/{}.yaml", service.name)));
            return;
        }
        files.write(&app, &files.read("platform/apps/web.yaml").replace("web", service.name));
        files.edit(&app, "replicas: 2", "replicas: 1");
        files.edit(&app, "  annotations:\n    drainward/session-idle: 5m\n", "");

        let backend = format!("backend {}_{}", service.namespace.0, service.name);
        let section = format!("\n{backend}\n    server-template s 32 slot.invalid:80 disabled\n");
        files.write("platform/haproxy.cfg", &(files.read("platform/haproxy.cfg") + &section));
    }

    fn install(&self) {
        for (team, _) in TEAMS {
            self.manifests.apply(format!("platform/team-{team}"));
        }
        self.manifests.apply("platform");
        self.manifests.apply("all-apps");
        self.edge.until_settled("haproxy");
        self.services().for_each(Service::until_settled);
        let user = self.user_of(Service::new("shop", "web"));
        eventually("kube-proxy leads to HAProxy", || user.stranger().is_served());
    }
}

fn app_folder(service: Service) -> String {
    format!("platform/apps-{}-{}", service.namespace.0, service.name)
}
