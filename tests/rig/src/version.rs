//! The HAProxy releases under test.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Once};

use crate::tools::{announce, find_tool, in_ci, skip};

type Release = (u32, u32);

const TESTED: [Release; 5] = [(2, 2), (2, 6), (3, 0), (3, 2), (3, 4)];

static SYSTEM: LazyLock<Option<Version>> = LazyLock::new(|| {
    let program = find_tool("haproxy")?;
    let banner = String::from_utf8(Command::new(&program).arg("-v").output().ok()?.stdout).ok()?;
    let mut numbers = banner.split_once("version ")?.1.split(['.', '-', ' ']).map(str::parse);
    Some(Version { release: (numbers.next()?.ok()?, numbers.next()?.ok()?), program })
});

/// An installed HAProxy.
#[derive(Clone, Debug)]
pub struct Version {
    release: Release,
    program: PathBuf,
}

impl Version {
    /// `haproxy-X.Y`, or the system's `haproxy` if it is that release.
    pub fn find(major: u32, minor: u32) -> Option<Self> {
        let release = (major, minor);
        let side_by_side = find_tool(&format!("haproxy-{major}.{minor}")).map(|program| Self { release, program });
        side_by_side.or_else(|| SYSTEM.clone().filter(|system| system.release == release))
    }

    /// That release, or `None` after a skip. Outside CI, a system HAProxy that is none of the tested releases stands
    /// in for the nearest one before it.
    pub fn require(major: u32, minor: u32) -> Option<Self> {
        let found = Self::find(major, minor).or_else(|| Self::stand_in((major, minor)));
        if found.is_none() {
            let cure = format!("run scripts/install-haproxy {major}.{minor}");
            skip(&format!("HAProxy {major}.{minor} is not installed"), &cure);
        }
        found
    }

    /// The newest installed release, or `None` after a skip.
    pub fn newest() -> Option<Self> {
        let installed = TESTED.iter().filter_map(|&(major, minor)| Self::find(major, minor)).chain(SYSTEM.clone());
        let newest = installed.max_by_key(|version| version.release);
        if newest.is_none() {
            skip("HAProxy is not installed", "run scripts/install-haproxy");
        }
        newest
    }

    fn stand_in(wanted: Release) -> Option<Self> {
        static SAID: Once = Once::new();
        let system = SYSTEM.clone().filter(|_| !in_ci())?;
        TESTED.iter().rfind(|&&tested| tested <= system.release).filter(|&&nearest| nearest == wanted)?;
        SAID.call_once(|| announce(&format!("NOTE: HAProxy {system} stands in for {}.{}", wanted.0, wanted.1)));
        Some(system)
    }

    pub fn at_least(&self, major: u32, minor: u32) -> bool {
        self.release >= (major, minor)
    }

    /// The same release, run through a link at `path`, so that its processes have that name.
    pub fn renamed(self, path: &Path) -> Self {
        std::os::unix::fs::symlink(&self.program, path).unwrap();
        Self { program: path.into(), ..self }
    }

    pub fn program(&self) -> &Path {
        &self.program
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.release.0, self.release.1)
    }
}

/// Makes one test per HAProxy release from each `fn(Version)`: `each_haproxy!(a, b)`, or `each_haproxy!(since 2.6: c)`.
///
/// The oldest release and the newest always run, and so does 3.0 unless the oldest is 2.6. The rest run on request.
#[macro_export]
macro_rules! each_haproxy {
    (@on $scenario:ident: $($test:ident $major:literal $minor:literal $($only_on_request:ident)?),+) => {
        mod $scenario {
            $(#[test]
            $(#[$only_on_request = "the releases before and after it are tested; add --include-ignored"])?
            fn $test() {
                if let Some(version) = $crate::Version::require($major, $minor) {
                    super::$scenario(version);
                }
            })+
        }
    };
    (since 2.6: $($scenario:ident),+ $(,)?) => {
        $($crate::each_haproxy!(@on $scenario: v2_6 2 6, v3_0 3 0 ignore, v3_2 3 2 ignore, v3_4 3 4);)+
    };
    (since 3.0: $($scenario:ident),+ $(,)?) => {
        $($crate::each_haproxy!(@on $scenario: v3_0 3 0, v3_2 3 2 ignore, v3_4 3 4);)+
    };
    (since 3.2: $($scenario:ident),+ $(,)?) => {
        $($crate::each_haproxy!(@on $scenario: v3_2 3 2, v3_4 3 4);)+
    };
    (since 3.4: $($scenario:ident),+ $(,)?) => {
        $($crate::each_haproxy!(@on $scenario: v3_4 3 4);)+
    };
    ($($scenario:ident),+ $(,)?) => {
        $($crate::each_haproxy!(@on $scenario: v2_2 2 2, v2_6 2 6 ignore, v3_0 3 0, v3_2 3 2 ignore, v3_4 3 4);)+
    };
}

/// Makes one test from each `fn(Version)`, for what does not depend on HAProxy's release.
#[macro_export]
macro_rules! newest_haproxy {
    ($($scenario:ident),+ $(,)?) => {
        $(mod $scenario {
            #[test]
            fn newest() {
                if let Some(version) = $crate::Version::newest() {
                    super::$scenario(version);
                }
            }
        })+
    };
}
