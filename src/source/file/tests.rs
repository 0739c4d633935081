use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;

use tempfile::tempdir;

use crate::source::testing::{Running, listing, plain};

/// The poll is slower than the tests' patience, so only events can make them pass.
fn follow(dir: &Path, path: &str) -> Running {
    Running::start(&format!("file = {{ path = '{path}', interval = '1m' }}"), dir)
}

fn publish(path: &Path, short: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path.with_extension("new"), plain(short)).unwrap();
    fs::rename(path.with_extension("new"), path).unwrap();
}

#[tokio::test]
async fn every_rename_is_seen() {
    let dir = tempdir().unwrap();
    let source = follow(dir.path(), "{backend}.txt");
    assert!(source.next_error().await.ends_with("create it, or correct the source's `path`"));
    for step in 1..=50 {
        publish(&dir.path().join("web.txt"), &step.to_string());
        assert_eq!(source.next_listing().await, listing(&step.to_string()));
    }
}

#[tokio::test]
async fn a_config_map_is_followed_through_its_link_swaps() {
    let dir = tempdir().unwrap();
    let at = |name: &str| dir.path().join(name);
    symlink("..data/web", at("web")).unwrap();
    let source = follow(dir.path(), "web");
    for step in 1..=5 {
        publish(&at(&format!("..{step}/web")), &step.to_string());
        symlink(format!("..{step}"), at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
        _ = fs::remove_dir_all(at(&format!("..{}", step - 1)));
        assert_eq!(source.next_listing().await, listing(&step.to_string()));
    }
}

#[tokio::test]
async fn the_target_of_a_link_is_watched_in_its_own_directory() {
    let (dir, elsewhere) = (tempdir().unwrap(), tempdir().unwrap());
    symlink(elsewhere.path().join("real"), dir.path().join("web")).unwrap();
    let source = follow(dir.path(), "web");
    for step in ["1", "2", "3"] {
        publish(&elsewhere.path().join("real"), step);
        assert_eq!(source.next_listing().await, listing(step));
    }
}

#[tokio::test]
async fn a_directory_may_be_missing_removed_or_swapped() {
    let dir = tempdir().unwrap();
    let at = |name: &str| dir.path().join(name);
    let source = follow(dir.path(), "a/b/web");
    source.next_error().await;
    let publishes = async |steps: [&str; 2]| {
        for step in steps {
            publish(&at("a/b/web"), step);
            assert_eq!(source.next_listing().await, listing(step));
        }
    };
    publishes(["1", "2"]).await;
    fs::remove_dir_all(at("a/b")).unwrap();
    publishes(["3", "4"]).await;
    publish(&at("next/web"), "5");
    fs::rename(at("a/b"), at("old")).unwrap();
    fs::rename(at("next"), at("a/b")).unwrap();
    assert_eq!(source.next_listing().await, listing("5"));
    publishes(["6", "7"]).await;
}

#[tokio::test]
async fn a_write_in_place_counts_only_once_the_file_is_closed() {
    let dir = tempdir().unwrap();
    let source = follow(dir.path(), "web");
    for step in ["1", "1 2 3"] {
        publish(&dir.path().join("web"), step);
        assert_eq!(source.next_listing().await, listing(step));
    }
    let mut file = fs::File::create(dir.path().join("web")).unwrap();
    file.write_all(plain("1").as_bytes()).unwrap();
    file.set_permissions(file.metadata().unwrap().permissions()).unwrap();
    assert!(source.next_error().await.contains("is still being written"));
    file.write_all(plain("2 4").as_bytes()).unwrap();
    drop(file);
    assert_eq!(source.next_listing().await, listing("1 2 4"));
}

#[tokio::test]
async fn a_change_that_raises_no_event_is_found_by_the_poll() {
    let (dir, elsewhere) = (tempdir().unwrap(), tempdir().unwrap());
    publish(&elsewhere.path().join("link"), "1");
    fs::hard_link(elsewhere.path().join("link"), dir.path().join("web")).unwrap();
    let source = Running::start("file = { path = 'web', interval = '20ms' }", dir.path());
    assert_eq!(source.next_listing().await, listing("1"));
    source.until(|_, news| (news.confirmed && news.answer.is_none()).then_some(())).await;
    fs::write(elsewhere.path().join("link"), plain("2")).unwrap();
    assert_eq!(source.next_listing().await, listing("2"));
}

#[tokio::test]
async fn what_is_no_list_is_refused_without_reading_it() {
    let dir = tempdir().unwrap();
    fs::File::create(dir.path().join("huge")).unwrap().set_len(65 << 20).unwrap();
    assert!(follow(dir.path(), "huge").next_error().await.contains("larger than the limit of 64 MiB"));
    rustix::fs::mkfifoat(rustix::fs::CWD, dir.path().join("pipe"), 0o600.into()).unwrap();
    assert!(follow(dir.path(), "pipe").next_error().await.contains("not a regular file"));
    symlink("loop", dir.path().join("loop")).unwrap();
    assert!(follow(dir.path(), "loop").next_error().await.contains("symbolic links"));
}

#[tokio::test]
async fn a_backend_that_comes_back_gets_its_answer_again() {
    let dir = tempdir().unwrap();
    publish(&dir.path().join("web"), "1");
    let source = Running::start("file = { path = 'web', interval = '20ms' }", dir.path());
    assert_eq!(source.next_listing().await, listing("1"));
    source.set_backends([""; 0]);
    source.set_backends(["web"]);
    assert_eq!(source.next_listing().await, listing("1"));
}

#[tokio::test]
async fn five_hundred_files_in_as_many_directories_share_one_inotify_instance() {
    let dir = tempdir().unwrap();
    let names: Vec<String> = (0..500).map(|number| format!("app{number}")).collect();
    let source = follow(dir.path(), "{backend}/list");
    source.set_backends(&names);
    for step in ["1", "2"] {
        names.iter().for_each(|name| publish(&dir.path().join(name).join("list"), step));
        let mut heard = BTreeSet::new();
        let all = |name, news: crate::source::News| {
            heard.extend(news.answer.map(|_| name));
            (heard.len() == names.len()).then_some(())
        };
        source.until(all).await;
    }
    // Other tests in this process have instances of their own, with a few watches each.
    let descriptors =
        fs::read_dir("/proc/self/fdinfo").unwrap().filter_map(|fd| fs::read_to_string(fd.ok()?.path()).ok());
    let most_watches = descriptors.map(|info| info.matches("inotify wd:").count()).max();
    assert!(most_watches.is_some_and(|watches| watches > names.len() / 2), "{most_watches:?}");
}
