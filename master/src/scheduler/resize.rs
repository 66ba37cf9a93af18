//! Splits and merges.
//!
//! A merged region is well short of its split size, and a region split for load stays apart while it has traffic,
//! so neither undoes the other.

use super::balance::Ideal;
use super::board::Board;
use super::{Placement, Reason, RegionView, Task};

/// A region is split for load while it takes more than this share of one server's fair load. Pieces of this size
/// can be dealt out so that no server is a fifth above the mean.
const HOT_SHARE: f64 = 0.25;

pub fn split_by_size(board: &mut Board) {
    if board.cluster.splits_off {
        return;
    }
    for (index, region) in board.cluster.regions.iter().enumerate() {
        if region.can_split_by_size && can_resize(board, index) {
            board.resize(index, Task::SplitBySize, Reason::Oversized);
        }
    }
}

/// Splits the hot regions of overloaded servers, so that balancing has pieces to move.
pub fn split_by_load(board: &mut Board) {
    let Some(ideal) = Ideal::of(board).filter(|_| !board.cluster.splits_off) else { return };
    for (index, region) in board.cluster.regions.iter().enumerate() {
        if region.can_split_by_load
            && region.requests_per_sec > HOT_SHARE * ideal.mean.requests
            && region.leader.is_some_and(|leader| ideal.is_overloaded(&board.hosts[&leader].load))
            && can_resize(board, index)
        {
            board.resize(index, Task::SplitByLoad, Reason::Hot);
        }
    }
}

pub fn merge(board: &mut Board) {
    if board.cluster.merges_off {
        return;
    }
    let regions = &board.cluster.regions;
    for (index, (left, right)) in regions.iter().zip(regions.iter().skip(1)).enumerate() {
        let is_due = !right.fixed_start && left.calm && right.calm && are_small(left, right);
        if !is_due || !can_resize(board, index) || !board.is_sound(index) || !board.is_sound(index + 1) {
            continue;
        }
        let (smaller, larger) = if left.bytes < right.bytes { (left, right) } else { (right, left) };
        let servers = larger.voting_servers();
        let mut new_servers = servers.iter().filter(|server| smaller.member_on(**server).is_none()).peekable();
        let can_move = new_servers.peek().is_none()
            || board.can_send(smaller)
                && new_servers.all(|&server| {
                    let host = &board.hosts[&server];
                    host.view.takes_replicas() && host.has_ample_room_for(smaller.bytes) && board.can_receive(server)
                });
        if can_move && smaller.members.len() == servers.len() {
            board.count_as_moved(smaller, &Placement { servers: servers.clone(), leader: None });
            board.take(index + 1);
            board.resize(index, Task::Merge { right_id: right.id, servers }, Reason::Small);
        }
    }
}

fn are_small(left: &RegionView, right: &RegionView) -> bool {
    let (sum, limit) = (left.bytes + right.bytes, left.split_bytes);
    sum <= limit / 2 || left.bytes.min(right.bytes) <= limit / 20 && sum <= limit / 5 * 4
}

fn can_resize(board: &Board, index: usize) -> bool {
    let region = &board.cluster.regions[index];
    board.is_free(index) && region.leader.is_some_and(|leader| board.has_room_for_quick_step(leader))
}
