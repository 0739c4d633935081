//! Stories that once broke a guarantee, as the search cut them down.

use crate::search::holds;
use crate::story::{Damage::*, Event::*, *};

#[test]
fn an_outdated_note_of_a_step_takes_no_server_out() {
    for share in (10..100).step_by(10) {
        holds(USUAL, &[Wait(1100), Crash(0, 0, Torn(share))]);
    }
}

#[test]
fn an_outdated_note_of_a_step_does_not_undo_a_persons_drain() {
    for share in (50..100).step_by(10) {
        holds(USUAL, &[Wait(1100), Ask, ByHand(0, 1, Hand::SetDrain), Wait(1200), Crash(0, 0, Torn(share))]);
    }
}

#[test]
fn a_drained_server_that_a_restart_puts_back_stays_until_its_successor_is_back_too() {
    let setup = Setup { kept_files: false, declared: 1, ..USUAL };
    holds(setup, &[Wait(300), List(0, Terminating), Wait(300), Restart(0, 1200)]);
}

#[test]
fn a_retired_server_that_a_restart_puts_back_stays_until_another_is_in() {
    let setup = Setup { kept_files: false, declared: 1, running: 3, ..USUAL };
    let retire = [Wait(600), List(0, Terminating), Wait(1200)];
    holds(setup, &[retire, [List(2, Terminating), Wait(300), Restart(0, 0)]].concat());
}

#[test]
fn a_weight_of_zero_set_just_after_a_reload_is_a_persons() {
    holds(USUAL, &[Wait(600), Reload(0), ByHand(0, 1, Hand::SetWeight(0))]);
}

#[test]
fn a_drain_that_was_noted_before_a_crash_lasts_from_when_it_is_made() {
    let killed = After(0, 0, Fault::Killed(2500, Intact));
    let setup = Setup { drain_timeout: 2000, ..USUAL };
    holds(setup, &[Wait(600), Open(0, 0), killed, List(0, Terminating), Wait(3000)]);
}

#[test]
fn a_draining_server_that_is_listed_again_after_a_reload_keeps_its_clients() {
    let draining = [Wait(600), Click(0, 0), List(0, Terminating), Wait(200)];
    for damage in [Intact, Lost] {
        holds(USUAL, &[draining, [Crash(0, 0, damage), Reload(0), List(0, Ready), Wait(1)]].concat());
    }
}

#[test]
fn a_version_that_is_renamed_in_place_takes_no_server_out() {
    let setup = Setup { strategy: Strategy::Cutover, running: 3, ..USUAL };
    let world = holds(setup, &[Wait(600), Upgrade(0, 2), Wait(600), Crash(0, 0, Intact), Upgrade(1, 2), Wait(600)]);
    assert_eq!(world.taking_newcomers(0).collect::<Vec<_>>(), [0, 1, 2]);
}

#[test]
fn a_failing_version_is_rolled_back_only_to_one_that_is_still_there() {
    let setup = Setup { strategy: Strategy::Cutover, running: 1, ..USUAL };
    let switch = [Wait(600), Upgrade(1, 3), Start(1), List(1, Ready), Wait(600), Promote(0), Wait(100)];
    let fail = [Crowd(0), Wait(150), Crowd(0), Wait(150)];

    let world = holds(setup, &[&switch[..], &fail].concat());
    assert_eq!(world.taking_newcomers(0).collect::<Vec<_>>(), [0]);

    let gone = [Kill(0), Unlist(0), Wait(700)];
    let another = [Upgrade(2, 3), Start(2), List(2, Ready)];
    let world = holds(setup, &[&switch[..], &gone, &fail, &another].concat());
    assert!(world.taking_newcomers(0).any(|app| app == 2), "a version that was rolled back takes no new server");
}

#[test]
fn a_ghost_from_a_stale_file_serves_until_its_successor_is_back() {
    let setup = Setup { release: (3, 2), running: 1, ..USUAL };
    holds(setup, &[Wait(600), FillDisk(0, 9000), Start(1), List(1, Ready), Unlist(0), Wait(4000), Reload(0), Wait(1)]);
}

#[test]
fn the_old_version_serves_until_the_new_one_is_back_from_a_restart() {
    let setup = Setup { kept_files: false, declared: 1, strategy: Strategy::Canary, ..USUAL };
    holds(setup, &[Upgrade(1, 2), Wait(1100), Restart(0, 1200), Wait(600)]);
}

#[test]
fn allow_empty_does_not_empty_a_backend_whose_next_version_is_ready() {
    let setup = Setup { strategy: Strategy::Cutover, shrink_delay: 0, allow_empty: true, running: 1, ..USUAL };
    let world = holds(setup, &[Wait(600), Unlist(0), Upgrade(1, 2), List(1, Ready)]);
    assert_eq!(world.taking_newcomers(0).collect::<Vec<_>>(), [0]);
}

#[test]
fn a_retirement_that_was_noted_before_a_crash_is_judged_again() {
    let noted = [Wait(600), List(0, Terminating), Wait(300), After(0, 0, Fault::Killed(1500, Intact)), Wait(900)];
    let world = holds(USUAL, &[&noted[..], &[Kill(1), Wait(1500)]].concat());
    assert_eq!(world.taking_newcomers(0).collect::<Vec<_>>(), [0]);
}

#[test]
fn an_unproven_server_that_goes_to_standby_keeps_its_sessions() {
    let setup = Setup { running: 1, strategy: Strategy::Canary, connect_checks: true, ..USUAL };
    let held = [Wait(1), Start(6), Wait(100), List(0, Terminating), Wait(100), List(6, Ready), Wait(1)];
    let unseen = [Crash(0, 1200, Torn(83)), Open(0, 0), Wait(100), Upgrade(0, 3), List(0, Ready), Wait(1100)];
    holds(setup, &[&held[..], &unseen, &[Crash(0, 0, Torn(48))]].concat());
}

#[test]
fn a_failing_server_that_a_person_put_in_is_still_down_after_a_reload() {
    let story =
        [Sicken(1), Wait(300), ByHand(0, 1, Hand::PutBack), Wait(1100), Reload(0), Wait(300), Start(1), Wait(600)];
    for (way, kept_files) in [(USUAL.way, true), (USUAL.way, false), (Way::Dynamic, true), (Way::Dynamic, false)] {
        for commands in 0..12 {
            let cut = [&story[..5], &[After(0, commands, Fault::Cut)], &story[5..]].concat();
            let world = holds(Setup { way, kept_files, ..USUAL }, &cut);
            assert_eq!(world.taking_newcomers(0).collect::<Vec<_>>(), [0, 1]);
        }
    }
}

#[test]
fn a_joining_server_that_a_reload_puts_in_stays_until_another_is_back() {
    let setup = Setup { kept_files: false, declared: 1, drain_timeout: 0, ..USUAL };
    holds(setup, &[Unlist(0), Wait(600), List(0, Ready), Wait(100), Reload(0)]);
    let held = [Start(6), List(6, Ready), Unlist(0), Wait(1100), Unlist(6), List(0, Ready), Wait(300), Reload(0)];
    holds(Setup { running: 1, ..setup }, &held);
}

#[test]
fn an_outdated_note_of_an_earlier_drain_does_not_end_this_one() {
    let setup = Setup { drain_timeout: 2000, ..USUAL };
    let held = [Regular(0, 6000), List(0, Terminating), Wait(100), List(1, Terminating), Wait(1100)];
    for share in (10..100).step_by(5) {
        holds(
            setup,
            &[&held[..], &[Start(5), List(5, Ready), Wait(600), Crash(0, 0, Torn(share)), Wait(600)]].concat(),
        );
    }
}

#[test]
fn a_dead_server_whose_retirement_was_noted_before_a_crash_is_kept_if_it_has_recovered() {
    for commands in [0, 1] {
        let noted = [Unlist(0), Unlist(1), After(0, commands, Fault::Killed(2500, Intact)), Kill(1), Wait(600)];
        let world = holds(Setup { declared: 3, ..USUAL }, &[&noted[..], &[Start(1)]].concat());
        assert_eq!(world.taking_newcomers(0).collect::<Vec<_>>(), [0, 1]);
    }
}

#[test]
fn the_old_version_serves_until_a_held_server_of_the_new_one_is_back_from_a_reload() {
    let setup = Setup { kept_files: false, declared: 3, strategy: Strategy::Canary, ..USUAL };
    let new = [Upgrade(4, 2), Upgrade(6, 2), List(4, Ready), List(6, Ready), Start(6), Wait(1700)];
    let world = holds(setup, &[&new[..], &[List(6, Unready), Reload(0)]].concat());
    assert_eq!(world.taking_newcomers(0).collect::<Vec<_>>(), [6]);
}

#[test]
fn an_added_server_that_a_person_took_out_of_maint_gets_its_cookie() {
    let setup = Setup { way: Way::Dynamic, checks: false, ..USUAL };
    holds(setup, &[Wait(1), List(3, Ready), Wait(1100), ByHand(0, 3, Hand::SetDrain), Wait(1100), Start(3)]);
}

#[test]
fn a_joining_server_that_a_reload_puts_in_stays_if_no_other_works() {
    let setup = Setup { kept_files: false, running: 1, declared: 7, ..USUAL };
    let world = holds(setup, &[Wait(600), Start(1), List(1, Ready), Wait(100), Kill(0), Reload(0)]);
    assert_eq!(world.taking_newcomers(0).collect::<Vec<_>>(), [1]);
}

#[test]
fn a_retirement_that_a_stale_file_undoes_still_ends_the_proof() {
    let draining = [Wait(900), List(1, Terminating), After(0, 6, Fault::ReplyLost), Wait(300), Unlist(2), Wait(600)];
    let retired = [Hang(0, 1200), Wait(1100), FillDisk(0, 1700), Wait(300), Restart(0, 2500), List(3, Ready)];
    holds(Setup { running: 3, floor: Floor::Servers(2), ..USUAL }, &[draining, retired].concat());
}

#[test]
fn a_recovering_server_is_not_dead_because_the_agent_has_turned_its_check_off() {
    let setup = Setup { way: Way::Declared, connect_checks: true, ..USUAL };
    let unseen = [Restart(0, 2500), Wait(400), Declare(6, true), Hang(0, 2500), Wait(1200), Wait(1100)];
    holds(setup, &[&unseen[..], &[Start(6)]].concat());
}

const LARGE: Setup = Setup { large: true, running: 4, ..USUAL };

#[test]
fn a_spot_check_drains_nothing_that_the_floor_needs_or_a_person_has_taken_out() {
    let others_out = [1, 2, 3].map(|app| ByHand(0, app, Hand::SetMaint));
    for unseen in [&[][..], &others_out, &[ByHand(0, 0, Hand::SetMaint)], &[ByHand(0, 0, Hand::SetWeight(0))]] {
        let world = holds(LARGE, &[&[Wait(1100)], unseen, &[List(0, Terminating), Wait(1)]].concat());
        assert_eq!(world.replicas[0].witness.spot_checks, 1, "{unseen:?}");
    }
}

#[test]
fn a_person_takes_out_a_retired_server_that_a_restart_has_put_back() {
    let events = [
        Wait(600),
        Restart(0, 1200),
        Wait(100),
        Crash(0, 2500, Intact),
        Start(4),
        Wait(1100),
        List(4, Ready),
        ByHand(0, 4, Hand::SetWeight(0)),
    ];
    holds(Setup { kept_files: false, declared: 7, ..USUAL }, &events);
}

const QUEUES: Setup = Setup { queues: true, ..USUAL };

#[test]
fn a_queue_moves_on_to_an_added_server_wherever_the_socket_breaks() {
    for fault in [Fault::Cut, Fault::ReplyLost, Fault::Killed(300, Intact)] {
        for commands in 0..10 {
            let events = [Wait(1100), Rush(0), Start(2), After(0, commands, fault), List(2, Ready), Wait(4000)];
            holds(QUEUES, &events);
        }
    }
}

#[test]
fn an_edit_of_peers_does_not_end_a_drain_that_waits_for_one() {
    let draining = [Wait(600), Open(1, 0), List(0, Terminating), Wait(1500)];
    let edited = [DelayPeers(0, 1200), Reconfigure(0, Edit::Peers), Wait(1500)];
    holds(Setup { replicas: 2, ..USUAL }, &[&draining[..], &edited].concat());
}

#[test]
fn a_weight_that_a_draining_server_is_given_just_after_a_reload_is_a_persons() {
    let draining = [Wait(600), List(0, Terminating), Wait(300)];
    let changed = [Reload(0), ByHand(0, 0, Hand::SetWeight(7)), List(0, Ready), Wait(600)];
    holds(USUAL, &[&draining[..], &changed].concat());
}

#[test]
fn an_old_answer_of_a_peer_that_lacked_the_server_ends_no_drain_early() {
    holds(
        Setup { replicas: 3, ..USUAL },
        &[
            Start(4),
            Wait(300),
            DelayPeers(2, 6000),
            Wait(300),
            List(4, Ready),
            Wait(600),
            Crowd(2),
            Regular(4, 4000),
            Unlist(4),
            Wait(1),
            Wait(300),
            Wait(600),
        ],
    );
}

#[test]
fn an_answer_is_saved_before_a_queue_is_moved_on() {
    holds(
        Setup { way: Way::Declared, declared: 1, bystanders: true, queues: true, impatient: true, ..USUAL },
        &[Rush(1), After(1, 3, Fault::Killed(2500, Intact)), Wait(1100), List(3, Terminating), Wait(600)],
    );
}

#[test]
fn a_torn_state_does_not_repeat_the_first_fill() {
    holds(Setup { replicas: 3, impatient: true, ..USUAL }, &[Wait(600), Crash(0, 2500, Torn(31)), List(4, Unready)]);
}

#[test]
fn a_probe_from_before_a_relisting_proves_nothing() {
    let leaves = [List(0, Terminating), Wait(100), Start(3), List(3, Ready), Wait(600)];
    let returns = [Crash(0, 0, Torn(5)), Wait(1), List(0, Ready)];
    holds(Setup { running: 1, checks: false, ..USUAL }, &[&leaves[..], &returns].concat());
}

#[test]
fn servers_that_a_torn_state_has_as_gone_count_toward_demand_when_they_leave() {
    let listed = [Unlist(0), Unlist(1), Wait(100), List(4, Ready), List(5, Ready), List(6, Ready), Wait(300)];
    let started = [Start(4), Start(5), Start(6), Wait(600), Wait(300), Wait(300), Crash(0, 2500, Torn(43))];
    let leaving = [List(4, Terminating), List(5, Terminating), List(6, Terminating), List(0, Ready)];
    holds(Setup { declared: 7, ..USUAL }, &[&listed[..], &started, &leaving].concat());
}

#[test]
fn a_server_that_is_listed_again_and_never_listens_is_waited_for_only_until_join_timeout() {
    holds(Setup { declared: 7, checks: false, shrink_delay: 0, ..USUAL }, &[Wait(300), List(4, Ready)]);
}

#[test]
fn an_unready_endpoint_counts_as_demand_under_the_former_name_of_its_version() {
    let setup = Setup { strategy: Strategy::Canary, floor: Floor::Servers(2), ..USUAL };
    holds(setup, &[Wait(1), Wait(300), Unlist(1), List(2, Unready), Upgrade(0, 3), List(0, Ready)]);
}

#[test]
fn the_yes_of_a_drained_server_outlasts_the_word_of_its_source() {
    let setup = Setup { replicas: 2, floor: Floor::Servers(2), drain_timeout: 0, ..USUAL };
    let yes = [List(0, Terminating), Wait(600), CutOff(1, 2500), Wait(300), Ask, Wait(300)];
    holds(setup, &[&yes[..], &[Drain(0, 0), List(0, Ready), Wait(300)]].concat());
}

#[test]
fn drains_on_three_replicas_at_once_do_not_wait_for_each_other() {
    let setup = Setup { replicas: 3, running: 3, skewed_clocks: true, ..USUAL };
    let world = holds(setup, &[Wait(1200), Drain(0, 0), Drain(1, 1), Drain(2, 2)]);
    assert!(world.armed.contains(&crate::oracle::Rule::DrainsTakeTurns));
}

#[test]
fn a_peers_old_word_that_a_server_is_retired_ends_no_later_drain() {
    holds(
        Setup { replicas: 3, declared: 7, ..USUAL },
        &[
            Wait(600),
            DelayPeers(0, 6000),
            Start(5),
            List(5, Ready),
            Wait(100),
            Wait(300),
            OpenByTracker(1, 5),
            List(6, Terminating),
            List(5, Terminating),
            Wait(1100),
        ],
    );
}

#[test]
fn a_peers_part_of_a_yes_takes_no_server_out_below_the_floor() {
    holds(
        Setup { replicas: 3, bystanders: true, drain_timeout: 0, impatient: true, ..USUAL },
        &[
            List(0, Terminating),
            List(1, Terminating),
            Start(3),
            List(3, Ready),
            Start(5),
            List(5, Ready),
            Wait(1200),
            Drain(0, 3),
            Drain(1, 4),
            Drain(2, 5),
        ],
    );
}

#[test]
fn no_rollback_goes_to_a_version_that_has_just_failed_its_probe() {
    holds(
        Setup { strategy: Strategy::Cutover, connect_checks: true, ..USUAL },
        &[
            Upgrade(5, 2),
            List(0, Terminating),
            List(1, Terminating),
            Wait(1),
            Start(5),
            List(5, Ready),
            Wait(1100),
            Upgrade(6, 3),
            Start(6),
            Unlist(5),
            Unlist(2),
            List(6, Ready),
            Wait(300),
            Wait(100),
            Crowd(0),
            Kill(5),
        ],
    );
}

#[test]
fn the_yes_of_a_drained_server_outlasts_a_new_version() {
    holds(
        Setup { replicas: 2, running: 1, impatient: true, ..USUAL },
        &[
            Wait(300),
            List(0, Terminating),
            Wait(1100),
            SourceDown(0),
            Upgrade(0, 3),
            List(0, Ready),
            Wait(600),
            Drain(0, 0),
        ],
    );
}

#[test]
fn an_added_server_that_a_person_put_in_gets_its_cookie() {
    holds(
        Setup { way: Way::Dynamic, declared: 2, checks: false, ..USUAL },
        &[List(4, Ready), Wait(300), Start(4), ByHand(0, 4, Hand::PutBack)],
    );
}

#[test]
fn a_new_replica_times_a_canary_step_by_its_own_clock() {
    holds(
        Setup { replicas: 2, skewed_clocks: true, declared: 7, strategy: Strategy::Canary, ..USUAL },
        &[
            Wait(300),
            Upgrade(5, 2),
            List(0, Terminating),
            List(1, Terminating),
            Wait(1100),
            Wait(300),
            Start(5),
            List(5, Ready),
            Wait(1100),
            Crash(1, 300, Lost),
        ],
    );
}

#[test]
fn no_yes_while_an_old_worker_has_a_request_by_a_tracker_that_is_gone() {
    holds(
        Setup { way: Way::Declared, declared: 2, trackers: true, impatient: true, ..USUAL },
        &[OpenByTracker(0, 0), Declare(0, false), Reload(0), List(0, Unready), Wait(1)],
    );
}

#[test]
fn an_unproven_server_of_the_next_version_stays_where_a_reload_has_put_no_other() {
    let setup = Setup { way: Way::Declared, kept_files: false, strategy: Strategy::Cutover, ..USUAL };
    let declared = [Upgrade(3, 2), List(3, Ready), Wait(1), Declare(3, true), Restart(0, 0)];
    holds(setup, &[&declared[..], &[Wait(300), Start(3), Reload(0)]].concat());
}

#[test]
fn a_server_that_was_only_just_added_does_not_pass_for_a_persons_after_a_slow_reload() {
    let killed = [CutOff(0, 6000), Wait(200), After(0, 4, Fault::Killed(1200, Intact)), List(3, Ready), List(5, Ready)];
    let reloaded = [Wait(1), Wait(300), Start(3), Wait(900), BeginReload(0), Wait(1200)];
    holds(Setup { way: Way::Dynamic, replicas: 2, ..USUAL }, &[&killed[..], &reloaded].concat());
}

#[test]
fn an_id_that_was_seen_is_not_given_again_after_a_loss_of_state() {
    let setup = Setup { way: Way::Dynamic, replicas: 2, stickiness: Stickiness::Table, roles: true, ..USUAL };
    let lost = [Wait(1), List(4, Ready), Wait(1), Start(4), SourceEmpty(1), Crash(1, 1200, Lost), Wait(300)];
    let replaced = [Wait(100), Crowd(1), Wait(300), Kill(4), Wait(100), List(2, Ready), Wait(1200)];
    holds(setup, &[lost, replaced].concat());
}

#[test]
fn a_joining_server_that_is_listed_anew_in_a_pause_is_waited_for() {
    let joining = [Wait(100), Wait(100), List(5, Ready), Wait(100), List(0, Terminating)];
    holds(USUAL, &[&joining[..], &[Pause(0), Sicken(5), SourceEmpty(0), Wait(300)]].concat());
}

#[test]
fn a_serving_server_that_is_listed_anew_in_a_pause_makes_no_scale_down() {
    let listed = [List(3, Ready), List(4, Ready), List(2, Ready), Wait(300), Start(3), Start(4), Start(2), Wait(300)];
    let left = [PauseFleet(1), Unlist(0), List(3, Terminating), List(4, Terminating), List(2, Terminating)];
    let back = [Wait(1100), List(0, Ready), Wait(300), Resume(0)];
    holds(Setup { running: 1, ..USUAL }, &[&listed[..], &left, &back].concat());
}

#[test]
fn a_leaving_server_that_never_joined_stays_where_a_restart_has_put_no_other() {
    let restarted = [Wait(300), List(3, Ready), Wait(300), Restart(0, 2500), Wait(300), Start(3), Wait(1100)];
    let left = [Crash(0, 1200, Intact), Wait(600), Kill(0), Wait(100), Wait(300), List(3, Terminating), Wait(100)];
    holds(Setup { kept_files: false, running: 1, declared: 7, ..USUAL }, &[restarted, left].concat());
}

#[test]
fn a_damaged_state_does_not_pass_a_persons_weight_off_as_a_reloaded_drain() {
    let events = [Wait(600), Reload(0), Wait(1), ByHand(0, 1, Hand::SetWeight(0)), Crash(0, 0, Torn(26))];
    holds(Setup { queues: true, ..USUAL }, &events);
}

#[test]
fn a_server_that_fails_its_probe_does_not_flap_between_held_and_standby() {
    let setup = Setup { running: 1, strategy: Strategy::Canary, connect_checks: true, ..USUAL };
    holds(setup, &[List(1, Ready), Wait(300), List(0, Terminating), Wait(300), Upgrade(0, 3), List(0, Ready), Kill(0)]);
}

#[test]
fn a_peer_is_not_told_of_idleness_while_old_workers_cannot_be_counted() {
    let reloading = [Wait(1100), Open(1, 1), Reload(1), BeginReload(1), Start(3), List(1, Terminating)];
    let restarted = [List(3, Ready), Wait(300), Crash(1, 300, Intact), Wait(300), Wait(1200)];
    holds(Setup { replicas: 2, ..USUAL }, &[&reloading[..], &restarted].concat());
}

#[test]
fn idleness_begins_only_once_old_workers_have_been_counted() {
    let setup = Setup { kept_files: false, replicas: 3, checks: false, ..USUAL };
    let open = [Wait(600), Connect(1), Reload(1), OpenLate(1, 1), List(0, Terminating), Wait(300), BeginReload(1)];
    let left = [Crash(1, 0, Intact), List(4, Ready), Wait(1), Start(4), Start(3), List(1, Terminating), Wait(1500)];
    holds(setup, &[open, left].concat());
}

#[test]
fn a_yes_outlasts_a_new_version_that_is_not_ready() {
    let setup = Setup { replicas: 2, running: 1, declared: 1, drain_timeout: 0, ..USUAL };
    let promised = [List(4, Terminating), Wait(100), Ask, CutOff(0, 6000), Wait(600), Upgrade(4, 2)];
    let listed = [Start(4), Wait(100), Drain(0, 4), List(3, Ready), List(4, Ready), Wait(600)];
    holds(setup, &[promised, listed].concat());
}

#[test]
fn a_server_that_never_worked_does_not_make_a_deploy_a_scale_down() {
    let setup = Setup { running: 3, declared: 7, ..USUAL };
    let first = [List(5, Ready), Wait(600), After(0, 1, Fault::Reloaded), Start(6), List(0, Terminating), Wait(300)];
    holds(setup, &[&first[..], &[List(1, Terminating), List(2, Terminating), List(6, Ready)]].concat());
}

#[test]
fn a_slot_is_not_freed_once_a_person_has_put_its_server_back() {
    let killed = [Wait(100), SourceEmpty(0), Wait(100), After(0, 1, Fault::Killed(1200, Intact)), Wait(1100)];
    holds(USUAL, &[&killed[..], &[ByHand(0, 1, Hand::PutBack)]].concat());
}

#[test]
fn a_server_that_comes_up_late_does_not_make_a_deploy_a_scale_down() {
    let left = [List(4, Ready), Wait(300), Reload(0), List(0, Terminating), List(1, Terminating), List(2, Terminating)];
    holds(Setup { running: 3, declared: 7, ..USUAL }, &[&left[..], &[Start(4)]].concat());
}

#[test]
fn a_peer_does_not_wait_for_a_lost_server_that_leaves_before_it_is_proven_again() {
    let lost = [Wait(600), Open(0, 1), Crash(0, 2500, Intact), Reload(0), Wait(1200)];
    let left = [After(0, 4, Fault::Killed(2500, Intact)), Wait(700), Start(4), Wait(600), Unlist(1), Wait(600)];
    holds(Setup { kept_files: false, replicas: 2, ..USUAL }, &[&lost[..], &left].concat());
}

#[test]
fn a_drain_that_is_repeated_on_a_peer_leaves_a_server_that_a_person_has_put_back() {
    let put_back = [Wait(300), Force(0, 1), BeginReload(0), ByHand(0, 1, Hand::PutBack), Wait(1200)];
    holds(Setup { replicas: 2, ..USUAL }, &[&put_back[..], &[Drain(0, 0), Drain(1, 1)]].concat());
}

#[test]
fn a_server_that_a_person_puts_back_as_a_peers_undrain_arrives_is_the_agents_again() {
    let ordered = [ByHand(1, 0, Hand::SetWeight(0)), Wait(600), Undrain(2, 0), ByHand(1, 0, Hand::PutBack)];
    let deployed = [List(3, Ready), Start(3), List(0, Terminating)];
    holds(Setup { replicas: 3, declared: 1, ..USUAL }, &[&ordered[..], &deployed].concat());
}

#[test]
fn a_drain_in_a_dns_template_keeps_its_timeout_through_a_reload() {
    let drained = [BeginReload(0), Declare(0, true), Wait(1100), Open(0, 0), Force(0, 0), Wait(600), Wait(600)];
    holds(
        Setup { way: Way::DnsTemplate, drain_timeout: 2000, ..USUAL },
        &[&drained[..], &[Reload(0), Wait(300)]].concat(),
    );
}

#[test]
fn a_crash_in_an_early_drain_does_not_forget_that_a_server_was_listed_again() {
    let killed = [Start(1), Start(5), Wait(1), After(0, 4, Fault::Killed(2500, Intact)), List(0, Terminating)];
    let listed = [List(1, Ready), List(2, Ready), List(5, Ready), Wait(600)];
    let replaced = [Unlist(1), Start(6), Unlist(2), Unlist(5), List(6, Ready)];
    holds(
        Setup { declared: 7, checks: false, large: true, ..USUAL },
        &[killed.as_slice(), &listed, &replaced].concat(),
    );
}

#[test]
fn a_rollback_in_the_moment_of_a_departure_does_not_lower_demand() {
    let deployed = [Upgrade(4, 2), Start(4), List(4, Ready), Wait(1100), List(0, Terminating), List(1, Terminating)];
    let rolled_back = [Wait(600), Unlist(4), Wait(100), RollBack(0)];
    holds(Setup { strategy: Strategy::Cutover, allow_empty: true, ..USUAL }, &[&deployed[..], &rolled_back].concat());
}

#[test]
fn a_reload_on_a_full_disk_may_bring_back_a_persons_setting() {
    let taken_out = [Wait(600), ByHand(0, 1, Hand::SetWeight(0)), Wait(300), Wait(300)];
    let put_back = [FillDisk(0, 1700), Wait(100), ByHand(0, 1, Hand::PutBack), Wait(100), Wait(600), Reload(0)];
    holds(USUAL, &[&taken_out[..], &put_back].concat());
}

#[test]
fn a_server_that_a_slow_reload_brings_back_after_it_was_forgotten_departs_anew() {
    let gone = [Wait(600), BeginReload(0), SourceEmpty(0), Wait(600), Wait(1100), Wait(900), Wait(600), Wait(600)];
    holds(Setup { allow_empty: true, ..USUAL }, &[&gone[..], &[Reload(0), Wait(1), Wait(400), Wait(1100)]].concat());
}

#[test]
fn a_drain_that_a_reload_has_kept_from_showing_gets_its_whole_timeout() {
    let setup = Setup { kept_files: false, running: 3, strategy: Strategy::Cutover, ..USUAL };
    let listed = [Upgrade(3, 2), Upgrade(4, 2), Upgrade(5, 2), List(3, Ready), List(4, Ready), List(5, Ready)];
    let started = [Regular(1, 4000), Wait(300), Start(5), Start(3), Wait(300)];
    let switched = [Unlist(0), Unlist(1), Unlist(2), After(0, 4, Fault::Reloaded), Wait(100), Wait(300)];
    holds(
        Setup { drain_timeout: 2000, kill_at_timeout: true, ..setup },
        &[listed.as_slice(), &started, &switched, &[Open(0, 1), Wait(600), Wait(1100)]].concat(),
    );
}

#[test]
fn replicas_do_not_tell_each_other_of_a_yes_that_the_source_has_ended() {
    let deployed = [Upgrade(3, 2), List(3, Ready), Start(3), List(0, Terminating), Wait(1100)];
    let promised = [List(1, Terminating), Wait(300), Wait(1100), Wait(1100), Ask, Wait(1)];
    let went_back = [List(1, Ready), Wait(1), List(3, Terminating)];
    holds(
        Setup { replicas: 2, strategy: Strategy::Cutover, ..USUAL },
        &[deployed.as_slice(), &promised, &went_back].concat(),
    );
}

#[test]
fn a_server_that_a_person_puts_back_after_an_order_that_a_crash_cut_short_is_manual() {
    let taken_out = [Wait(600), ByHand(0, 0, Hand::SetMaint), Kill(1), SourceEmpty(0), Wait(1100)];
    let ordered = [After(0, 1, Fault::Killed(0, Intact)), Wait(1100), Force(0, 0)];
    let put_back = [ByHand(0, 0, Hand::PutBack), Wait(1100), Wait(1100)];
    holds(Setup { allow_empty: true, ..USUAL }, &[taken_out.as_slice(), &ordered, &put_back].concat());
}

#[test]
fn a_server_that_leaves_as_a_peers_rollback_arrives_awaits_no_replacement() {
    let setup = Setup { replicas: 2, strategy: Strategy::Canary, allow_empty: true, ..USUAL };
    let left = [Upgrade(3, 2), List(0, Terminating), List(1, Terminating), Wait(600)];
    let deployed = [List(3, Ready), Wait(100), Start(3), Wait(300), Wait(1100)];
    holds(setup, &[left.as_slice(), &deployed, &[RollBack(0), List(3, Terminating)]].concat());
}

#[test]
fn a_drain_with_a_part_of_a_yes_is_first_in_line() {
    let setup = Setup { kept_files: false, replicas: 2, declared: 7, impatient: true, ..USUAL };
    let promised = [Kill(0), SourceEmpty(1), Wait(600), Start(0), Restart(1, 1200), Wait(1200)];
    holds(setup, &[&promised[..], &[Drain(1, 0), Drain(0, 1)]].concat());
}

#[test]
fn a_server_that_is_found_stopping_awaits_its_check_with_its_clients() {
    let setup = Setup { strategy: Strategy::Cutover, floor: Floor::Percent(100), connect_checks: true, ..USUAL };
    let deployed = [Regular(1, 4000), Upgrade(6, 2), List(6, Ready), Wait(100), Start(6), Wait(300)];
    let left = [List(0, Terminating), List(1, Terminating), Wait(1), Wait(600), Wait(300), Wait(600)];
    holds(setup, &[&deployed[..], &left, &[Reload(0), List(1, Ready), Wait(100), Crash(0, 0, Lost)]].concat());
}

#[test]
fn a_damaged_state_may_hold_an_earlier_departure_until_the_peers_have_been_asked() {
    let first = [Start(2), Start(3), Wait(300), List(0, Terminating), List(1, Terminating), List(2, Ready)];
    let damaged = [List(3, Ready), Wait(1), Wait(300), Crash(1, 0, Torn(37))];
    let second = [List(5, Ready), List(2, Terminating), List(3, Terminating), Start(5)];
    holds(
        Setup { replicas: 3, declared: 7, floor: Floor::Servers(2), ..USUAL },
        &[first.as_slice(), &damaged, &second].concat(),
    );
}

#[test]
fn a_server_of_the_next_version_that_a_restart_has_put_back_stays_if_no_other_works() {
    let deployed = [Upgrade(1, 2), List(0, Terminating), Wait(1100)];
    let went_back = [List(1, Terminating), List(0, Ready), Crash(0, 0, Intact), Restart(0, 2500)];
    holds(
        Setup { kept_files: false, declared: 1, strategy: Strategy::Cutover, ..USUAL },
        &[&deployed[..], &went_back].concat(),
    );
}

#[test]
fn a_server_keeps_its_role_until_it_is_seen_down() {
    let events = [List(0, Terminating), Wait(300), Wait(300), Restart(0, 2500), Crash(0, 1200, Intact)];
    holds(Setup { ramps: true, roles: true, allow_empty: true, ..USUAL }, &events);
}

#[test]
fn a_slot_that_was_put_in_service_with_the_address_of_a_free_one_is_freed_once() {
    let retired = [Kill(1), Wait(1), Crash(0, 300, Lost), SourceEmpty(0), Wait(600), ByHand(0, 1, Hand::SetWeight(7))];
    let freed = [Drain(0, 1), After(0, 1, Fault::Killed(1200, Lost)), Wait(100), Wait(100), Wait(300)];
    holds(Setup { release: (3, 2), ..USUAL }, &[&retired[..], &freed, &[ByHand(0, 1, Hand::PutBack)]].concat());
}

#[test]
fn a_draining_server_that_never_got_its_cookie_gets_one() {
    let setup = Setup { way: Way::Dynamic, declared: 2, strategy: Strategy::Canary, ..USUAL };
    let taken_out = [List(4, Ready), Wait(100), ByHand(0, 0, Hand::SetDrain), List(0, Unready)];
    let lost = [ByHand(0, 0, Hand::SetWeight(0)), After(0, 4, Fault::Killed(0, Lost)), Crash(0, 300, Lost), Wait(300)];
    let added = [Upgrade(3, 2), Upgrade(2, 2), Start(2), List(3, Ready), List(2, Ready), Wait(100)];
    holds(setup, &[&taken_out[..], &lost, &added, &[ByHand(0, 2, Hand::PutBack)]].concat());
}

#[test]
fn a_drain_of_an_address_that_dns_has_dropped_ends_by_itself() {
    let dropped = [Wait(600), Declare(0, false), Wait(1), Drain(0, 0), Wait(1100), Start(2), Wait(1100)];
    let back = [Declare(0, true), Reload(0), Wait(1100), Wait(1200)];
    holds(Setup { way: Way::DnsTemplate, declared: 3, ..USUAL }, &[&dropped[..], &back].concat());
}

#[test]
fn a_reload_in_the_pass_that_takes_a_server_over_may_bring_back_a_persons_setting() {
    let taken_out = [ByHand(0, 2, Hand::SetWeight(0)), Wait(300)];
    let ordered = [After(0, 3, Fault::Reloaded), Drain(1, 1), Wait(1), Drain(0, 2)];
    holds(Setup { replicas: 2, running: 3, declared: 3, ..USUAL }, &[&taken_out[..], &ordered].concat());
}

#[test]
fn a_peer_has_lost_a_server_until_it_reloads_the_config_that_has_it_again() {
    let lost = [Wait(600), OpenByTracker(1, 1), Declare(1, false), Reload(1), Declare(1, true)];
    let setup = Setup { way: Way::Declared, replicas: 2, declared: 2, ..USUAL };
    holds(setup, &[&lost[..], &[List(1, Terminating), Wait(1100)]].concat());
}

#[test]
fn a_queue_is_looked_at_once_a_new_replica_has_asked_its_peers() {
    let left = [Wait(600), Rush(0), List(0, Terminating), List(1, Terminating), List(6, Ready), Wait(300)];
    let killed = [After(0, 4, Fault::Killed(1200, Lost)), Start(6), Wait(1100), Wait(600), Wait(1100)];
    holds(Setup { replicas: 2, queues: true, ..USUAL }, &[&left[..], &killed].concat());
}

#[test]
fn a_reload_with_no_kept_file_may_come_between_two_parts_of_a_yes() {
    let left = [Start(3), List(0, Terminating), Wait(100), List(3, Ready), Regular(3, 2000)];
    let joined = [List(5, Ready), List(6, Ready), Start(5), Start(6), Wait(600)];
    let drained = [Unlist(2), Unlist(3), Drain(0, 5), Drain(2, 6), Wait(1100)];
    holds(
        Setup { kept_files: false, replicas: 3, declared: 7, ..USUAL },
        &[left.as_slice(), &joined, &drained, &[After(0, 2, Fault::Reloaded), Ask, Wait(300)]].concat(),
    );
}
