//! Reads the memory limit of this process's control group, in version 1 or 2.
//!
//! A group's path is not always its path under the mount. A container on version 1 usually has its
//! own group mounted as the root, while `/proc/self/cgroup` gives the host's name for it.

use std::fs;
use std::path::{Component, Path, PathBuf};

/// Gives the least limit, in bytes, of this process's group and of those that hold it.
pub(super) fn memory_limit() -> Option<u64> {
    let groups = fs::read("/proc/self/cgroup").ok()?;
    let mounts = fs::read("/proc/self/mountinfo").ok()?;
    least_limit(
        &String::from_utf8_lossy(&groups),
        &String::from_utf8_lossy(&mounts),
    )
}

/// Takes the texts of `/proc/self/cgroup` and `/proc/self/mountinfo`.
fn least_limit(groups: &str, mounts: &str) -> Option<u64> {
    let mut limits = Vec::new();
    for mount in mounts.lines().filter_map(Mount::parse) {
        let Some(own) = mount.own_folder(groups) else {
            continue;
        };
        let visible = own
            .ancestors()
            .take_while(|up| up.starts_with(&mount.point));
        for folder in visible {
            limits.extend(mount.version.limits_in(folder));
        }
    }
    limits.into_iter().min()
}

#[derive(Clone, Copy)]
enum Version {
    One,
    Two,
}

impl Version {
    /// Finds this process's group among lines of the form `ID:CONTROLLERS:PATH`.
    fn own_group(self, groups: &str) -> Option<&Path> {
        groups.lines().find_map(|line| {
            let (_, rest) = line.split_once(':')?;
            let (controllers, path) = rest.split_once(':')?;
            let is_own = match self {
                Self::One => lists_memory(controllers),
                Self::Two => controllers.is_empty(),
            };
            is_own.then(|| Path::new(path))
        })
    }

    /// Reads the limits that a group's folder records. Version 2 writes "max" for none.
    fn limits_in(self, folder: &Path) -> Vec<u64> {
        let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap_or_default();
        let number = |text: &str| text.trim().parse().ok();
        match self {
            Self::One => {
                // This one covers the groups above, even those that a container cannot see.
                let statistics = read("memory.stat");
                let inherited = statistics
                    .lines()
                    .filter_map(|line| number(line.strip_prefix("hierarchical_memory_limit")?));
                let own = number(&read("memory.limit_in_bytes"));
                inherited.chain(own).collect()
            }
            Self::Two => Vec::from_iter(number(&read("memory.max"))),
        }
    }
}

/// A mounted tree of groups that may limit memory.
struct Mount {
    version: Version,
    /// The group that appears at the mount point.
    top_group: PathBuf,
    point: PathBuf,
}

impl Mount {
    fn parse(line: &str) -> Option<Self> {
        let (place, file_system) = line.split_once(" - ")?;
        let version = match file_system.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup", _source, options] if lists_memory(options) => Version::One,
            ["cgroup2", ..] => Version::Two,
            _ => return None,
        };
        let [_id, _parent, _device, top_group, point, ..] =
            place.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        // The kernel escapes spaces, and the backslashes in systemd's names.
        let path = |text: &str| text.replace("\\040", " ").replace("\\134", "\\").into();
        Some(Self {
            version,
            top_group: path(top_group),
            point: path(point),
        })
    }

    /// Finds the folder of this process's group, or of the nearest above it that can be named.
    fn own_folder(&self, groups: &str) -> Option<PathBuf> {
        let own_group = self.version.own_group(groups)?;
        let is_up = |part: Component| part == Component::ParentDir;
        if let Ok(below) = own_group.strip_prefix(&self.top_group) {
            return (!below.components().any(is_up)).then(|| self.point.join(below));
        }
        // A tree that was mounted outside this process's namespace starts at "/..", "/../.." and
        // so on.
        let is_above = self.top_group.components().skip(1).all(is_up);
        is_above.then(|| self.point.clone())
    }
}

fn lists_memory(names: &str) -> bool {
    names.split(',').any(|name| name == "memory")
}

#[cfg(test)]
mod tests {
    use super::*;

    const V1: &str = "cgroup cgroup rw,cpu,memory";
    const V2: &str = "cgroup2 cgroup2 rw,nsdelegate";
    /// Version 1 writes this for no limit.
    const UNLIMITED: &str = "9223372036854771712\n";

    /// Mounts `top_group` at a new folder that holds these `files`.
    fn limit(groups: &str, top_group: &str, kind: &str, files: &[(&str, &str)]) -> Option<u64> {
        let folder = tempfile::Builder::new().prefix("a b").tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let point = folder.path().to_str().unwrap().replace(' ', "\\040");
        let mounts = format!(
            "27 1 8:1 / / rw - ext4 /dev/sda1 rw\n\
             40 36 0:36 {top_group} {point} ro,nosuid master:17 - {kind}\n"
        );
        least_limit(groups, &mounts)
    }

    #[test]
    fn a_container_on_version_1_knows_its_limit() {
        let files = [
            ("memory.limit_in_bytes", "2000\n"),
            ("inner/memory.limit_in_bytes", "1000\n"),
        ];
        for (own_group, top_group, expected) in [
            ("/docker/ab", "/docker/ab", Some(2000)),
            ("/docker/ab/inner", "/docker/ab", Some(1000)),
            ("/", "/", Some(2000)),
            ("/inner", "/", Some(1000)),
            ("/", "/../..", Some(2000)),
            // These mounts are of groups that the process is not in.
            ("/docker/abc", "/docker/ab", None),
            ("/../other", "/", None),
        ] {
            let groups = format!("5:pids:/inner\n4:cpu,memory:{own_group}\n0::/inner\n");
            let found = limit(&groups, top_group, V1, &files);
            assert_eq!(found, expected, "{own_group} under {top_group}");
        }
    }

    #[test]
    fn a_limit_on_a_group_above_counts() {
        let hidden = [
            ("memory.limit_in_bytes", UNLIMITED),
            ("memory.stat", "rss 5\nhierarchical_memory_limit 3000\n"),
        ];
        assert_eq!(limit("4:memory:/pod/a", "/pod/a", V1, &hidden), Some(3000));

        // The task's own group has no memory controller, and so no file.
        let job = [
            ("job/memory.max", "4000\n"),
            ("job/step/memory.max", "max\n"),
        ];
        assert_eq!(limit("0::/job/step/task", "/", V2, &job), Some(4000));
        assert_eq!(limit("0::/other", "/", V2, &job), None);
    }
}
