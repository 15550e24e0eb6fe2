//! Changing the controllers of a cluster that is in use.

use serde_json::Value;

use raftline_testing::Node::{Broker, Controller};
use raftline_testing::{Cluster, Load, wait_until};

fn voters(cluster: &Cluster) -> Vec<u32> {
    cluster.quorum().voters.iter().map(|voter| voter.id).collect()
}

/// Wipes a controller, starts it again, and waits until its new self has taken the vote over.
fn replace_disk(cluster: &mut Cluster, id: u32, arguments: &str) {
    let directories = |cluster: &Cluster| -> Vec<_> {
        let selves = cluster.quorum().voters.into_iter().filter(|voter| voter.id == id);
        selves.map(|voter| voter.directory_id).collect()
    };
    let old = directories(cluster);
    cluster.kill(&[Controller(id)]);
    cluster.wipe(Controller(id));
    cluster.launch_with(Controller(id), arguments);
    wait_until("the controller to replace its former self", || {
        let now = directories(cluster);
        now.len() == 1 && now != old
    });
}

#[test]
fn all_three_controllers_are_replaced_by_wiping_them_one_by_one() {
    let mut cluster = Cluster::plan(3, 2).with_controller_flags("--snapshot-every 4").started();
    cluster.run("topic create t --partitions 3").ok();
    let mut load = Load::start(&cluster, "t");
    let past = cluster.run("metadata log --json").text();
    for id in 1..=3 {
        let arguments = cluster.arguments(Controller(id));
        replace_disk(&mut cluster, id, &arguments);
        cluster.run(&format!("topic create after-{id}")).ok();
        assert!(cluster.logged(Controller(id), "installed a snapshot") > 0);
        load.wait_for_progress();
    }
    assert_eq!(voters(&cluster), [1, 2, 3]);
    let log = cluster.run("metadata log --json").text();
    assert!(log.starts_with(&past), "the history was not copied:\n{log}");
    assert_eq!(log.matches("replaced its former self").count(), 3, "{log}");
    load.verify(&cluster);
}

#[test]
fn all_three_controllers_are_replaced_by_new_ids_and_a_broker_with_its_old_flags_finds_them() {
    let mut cluster = Cluster::start(3, 2);
    cluster.run("topic create t --partitions 3").ok();
    let mut load = Load::start(&cluster, "t");
    let old_flags = cluster.arguments(Broker(101));
    for (old, new) in [(1, 4), (2, 5), (3, 6)] {
        cluster.controllers.push(Controller(new));
        cluster.launch_blank(Controller(new), &cluster.arguments(Controller(new)));
        let add = format!("quorum add {}", cluster.contact(Controller(new)));
        for _ in 0..2 {
            assert!(cluster.run(&add).text().starts_with(&format!("controller {new} is a voter")));
        }
        // The first leaves while it leads, the second while it follows, and the third when it is dead.
        let leader = if old == 1 { old } else { new };
        assert_eq!(
            cluster.run(&format!("quorum transfer {leader} --json")).json::<Value>()["leader"],
            leader
        );
        if old == 3 {
            cluster.kill(&[Controller(old)]);
        }
        for _ in 0..2 {
            cluster.run(&format!("quorum remove {old}")).ok();
        }
        if old != 3 {
            wait_until("the controller to learn of its removal", || {
                cluster.logged(Controller(old), "has been removed from the quorum") == 1
            });
            cluster.terminate(Controller(old));
        }
        cluster.controllers.remove(0);
        load.wait_for_progress();
    }
    assert_eq!(voters(&cluster), [4, 5, 6]);
    cluster.kill(&[Broker(101)]);
    cluster.launch_with(Broker(101), &old_flags);
    cluster.wait_until_healthy();
    let log = cluster.run("metadata log").text();
    for cause in ["founded the cluster", "controller 6 was added to the quorum", "controller 1 was removed"] {
        assert_eq!(log.matches(cause).count(), 1, "{cause}:\n{log}");
    }
    load.verify(&cluster);
}

#[test]
fn a_change_that_would_lose_the_majority_or_makes_no_sense_is_refused() {
    let mut cluster = Cluster::start(3, 1);
    cluster.run("topic create t").ok();
    let load = Load::start(&cluster, "t");
    let before = cluster.quorum();
    assert_ne!(cluster.run("quorum transfer --json").json::<Value>()["leader"], before.leader);
    cluster.kill(&[Controller(3)]);
    cluster.run("quorum remove 2").fails_with(&["would lose its majority", "no answer from 3"]);
    cluster.run("quorum transfer 3").fails_with(&["controller 3 does not take the lead"]);
    cluster.run("quorum transfer 9").fails_with(&["not a voter", "1, 2, 3"]);
    cluster
        .run(&format!("quorum add {}", cluster.contact(Controller(4))))
        .fails_with(&["no controller answers"]);
    cluster.run(&format!("quorum add 4@{}", cluster.address(Controller(1)))).fails_with(&["is controller 1"]);
    assert_eq!(voters(&cluster), [1, 2, 3]);

    cluster.run("quorum remove 3").ok();
    cluster.run("quorum remove 2").ok();
    cluster.run("quorum remove 1").fails_with(&["the only voter"]);
    // One that was removed while it was down disturbs nobody when it starts, and can come back.
    let epoch = cluster.quorum().epoch;
    cluster.launch(Controller(3));
    wait_until("the controller to learn of its removal", || {
        cluster.logged(Controller(3), "has been removed") == 1
    });
    assert_eq!(cluster.quorum().epoch, epoch);
    cluster.run(&format!("quorum add {}", cluster.contact(Controller(3)))).ok();
    assert_eq!(voters(&cluster), [1, 3]);
    load.verify(&cluster);
}

#[test]
fn a_controller_is_replaced_at_another_address_than_the_one_in_the_flags_of_the_others() {
    let mut cluster = Cluster::start(3, 1);
    let (old, new) = (cluster.address(Controller(3)), cluster.address(Controller(4)));
    let arguments = cluster.arguments(Controller(3)).replace(&old, &new);
    cluster.kill(&[Controller(3)]);
    cluster.wipe(Controller(3));
    cluster.launch_blank(Controller(3), &arguments);
    cluster.run(&format!("quorum add 3@{new}")).ok();
    // Now there is no majority without it, and the other has forgotten where it was found.
    cluster.kill(&[Controller(1), Controller(2)]);
    cluster.launch(Controller(1));
    cluster.run("topic create t").ok();
    assert!(cluster.run("quorum status").text().contains(&new));
}
