//! Choosing a server for a replica or a leadership.

use super::board::{Board, Load};
use super::{Cluster, Health, Progress, RegionView};
use std::collections::HashMap;

/// The servers for each of `count` new regions, the leader's first. None if no server is live.
///
/// The new regions are spread evenly among themselves, since they will take their traffic together.
pub fn place_new_regions(cluster: &Cluster, count: usize, replicas: usize) -> Option<Vec<Vec<u64>>> {
    let board = Board::new(cluster);
    let usable = |id: &u64| board.view(*id).health == Health::Live && !board.view(*id).leaving;
    let candidates: Vec<u64> = board.hosts.keys().copied().filter(usable).collect();
    let (mut held, mut led) = (HashMap::<u64, usize>::new(), HashMap::<u64, usize>::new());
    let so_far = |counts: &HashMap<u64, usize>, id: u64| counts.get(&id).copied().unwrap_or(0);
    let mut placements = Vec::with_capacity(count);
    for _ in 0..count {
        let leader = candidates.iter().copied().min_by_key(|&id| {
            let host = &board.hosts[&id];
            (host.view.disk_full, !host.view.may_lead(), so_far(&led, id), host.load.leaders as u64, so_far(&held, id))
        })?;
        let mut servers = vec![leader];
        while servers.len() < replicas.min(candidates.len()) {
            let next = candidates.iter().copied().filter(|id| !servers.contains(id)).min_by_key(|&id| {
                let (host, crowding) = (&board.hosts[&id], board.crowding(id, servers.iter().copied()));
                (host.view.disk_full, crowding, !host.view.may_lead(), so_far(&held, id), host.load.replicas as u64)
            });
            servers.extend(next);
        }
        *led.entry(leader).or_default() += 1;
        servers.iter().for_each(|&id| *held.entry(id).or_default() += 1);
        placements.push(servers);
    }
    Some(placements)
}

/// The server that should give up its replica of `region` when `newcomer` gets one.
pub fn replica_to_give_up(cluster: &Cluster, region: &RegionView, newcomer: u64) -> Option<u64> {
    let board = Board::new(cluster);
    let spare = region.voters().max_by_key(|member| {
        let crowding = board.crowding(member.server, region.voters().map(|other| other.server).chain([newcomer]));
        let load = board.hosts[&member.server].load.replicas as u64;
        (member.progress.max(Progress::Lagging), crowding, Some(member.server) == region.leader, load)
    });
    spare.map(|member| member.server)
}

pub enum Vacancy {
    Now(u64),
    /// The servers that suit are taking all the replicas that they may.
    Later,
    None,
}

/// The best server for a further replica of `region`, beside those on `beside`.
pub fn vacancy(board: &Board, region: &RegionView, beside: &[u64]) -> Vacancy {
    let candidates =
        board.hosts.iter().filter(|(id, host)| host.view.takes_replicas() && region.member_on(**id).is_none());
    let best = candidates.min_by_key(|(id, host)| {
        let crowding = board.crowding(**id, beside.iter().copied());
        (crowding, !host.view.may_lead(), !board.can_receive(**id), host.load.replicas as u64)
    });
    match best {
        Some((&id, _)) if board.can_receive(id) && board.can_send(region) => Vacancy::Now(id),
        Some(_) => Vacancy::Later,
        None => Vacancy::None,
    }
}

/// The voter among `servers` that can best take the region's leadership now.
pub fn heir(board: &Board, region: &RegionView, servers: &[u64]) -> Option<u64> {
    let able = region.voters().filter(|member| {
        servers.contains(&member.server) && member.progress == Progress::InStep && board.view(member.server).may_lead()
    });
    let burden = |server: &u64| {
        let Load { leaders, requests, .. } = board.hosts[server].load;
        (if region.requests_per_sec >= 1.0 { requests as u64 } else { 0 }, leaders as u64)
    };
    able.map(|member| member.server).min_by_key(burden)
}
