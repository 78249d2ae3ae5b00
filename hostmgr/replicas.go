package hostmgr

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
)

const damageRemedy = "with a healthy majority on other hosts it is rebuilt from them; without, see 'roqctl queue salvage --help'"

// replicaOn returns a host's replica of p. If a new one is replacing a damaged one there, it returns the new one,
// which comes later in the list.
func replicaOn(p cluster.Placement, host string) (cluster.Replica, bool) {
	for _, r := range slices.Backward(p.Replicas) {
		if r.Host == host {
			return r, true
		}
	}
	return cluster.Replica{}, false
}

// members returns the chosen replicas of p as members of its Raft group.
func members(state *cluster.State, p cluster.Placement, chosen func(cluster.Replica) bool) []replica.Member {
	var all []replica.Member
	for _, r := range p.Replicas {
		if chosen(r) {
			all = append(all, replica.Member{ID: uint64(r.Member), Address: state.HostName(r.Host), Voter: true})
		}
	}
	return all
}

// canRepair reports whether the cluster's level lets replicas ask each other for damaged entries.
func (h *Host) canRepair() bool { return h.config.Dir.Level() > level.First }

func (h *Host) storageOptions() commitlog.Options {
	return commitlog.Options{FS: h.config.Dir.FS(), Repairable: h.canRepair, Spare: h.config.Dir.Spare()}
}

func (h *Host) replicaConfig(state *cluster.State, a assignment, c *component) *replica.Config {
	config := replica.Config{
		RaftGroup: a.placement.Group, Member: uint64(a.replica.Member), Dir: h.disk.replicaPath(a.queue.ID, a.replica.Member),
		Create: !a.replica.Created && a.replica.Salvages == 0 && !a.replica.Imported, Transport: h.config.Transport, OnChange: c.notify,
		Storage: h.storageOptions(), DiskFree: h.disk.free.Load,
		OnRepair: func(what string) {
			h.status.record(bsonproto.Event{Time: h.config.Clock.Now(), Kind: bsonproto.EventReplica, Queue: a.queue.Name,
				Text: fmt.Sprintf("repaired the replica of Exchange %d on %s, which %s", a.placement.ID, h.name, what)})
		},
		Locate: func(member uint64) string { return (*c.addresses.Load())[member] },
		Logger: h.config.Logger.With("queue", a.queue.Name, "exchange", a.placement.ID),
	}
	// A founder that starts after another founder has been replaced cannot know the first members, so it joins as
	// a new member would.
	founders := members(state, a.placement, func(r cluster.Replica) bool { return r.Founder })
	if a.replica.Founder && len(founders) == a.placement.Founders {
		config.Founders = founders
	}
	c.addresses.Store(new(map[uint64]string))
	return &config
}

func (c *component) updateReplica(state *cluster.State, a assignment) {
	addresses := map[uint64]string{}
	for _, r := range a.placement.Replicas {
		addresses[uint64(r.Member)] = state.HostName(r.Host)
	}
	c.addresses.Store(&addresses)
	leader, _ := replicaOn(a.placement, a.placement.Host)
	var keyed bsonproto.Queue
	if a.queue.Keyed != nil {
		keyed = state.Describe(a.queue)
	}
	c.exchange.Update(exchange.Desired{
		Queue:    keyed,
		Level:    level.Of(state.Level),
		Revision: a.queue.LastID(), Members: members(state, a.placement, func(r cluster.Replica) bool { return !r.Leaving }),
		Leader: uint64(leader.Member), Storage: *a.queue.Storage, Retiring: a.queue.IsSealed(a.placement), Running: a.queue.Running,
		NoRoom:      checkMajorityHasRoom(state, a.placement),
		Subscribers: a.queue.Subscribers,
		Groups:      a.queue.Groups, Values: wire.SharedValues{Revision: a.queue.ValuesRevision, Values: a.queue.Values},
	})
}

// checkMajorityHasRoom fails if the voters whose disks have room are no majority. To write on would use up the
// reserve, and then not even the trim that frees space could be committed.
func checkMajorityHasRoom(state *cluster.State, p cluster.Placement) error {
	full := members(state, p, func(r cluster.Replica) bool { return r.Voter && state.Hosts[r.Host].Full })
	if voters := members(state, p, func(r cluster.Replica) bool { return r.Voter }); len(voters) < 2 || 2*len(full) < len(voters) {
		return nil
	}
	return fmt.Errorf("the disk of %s is full", full[0].Address)
}

// reconcileReplica adds a replica's status to result, and binds the plain ports if this replica should lead.
func (h *Host) reconcileReplica(state *cluster.State, a assignment, c *component, result *reconcileResult) {
	report := cluster.ReplicaReport{Queue: a.queue.Name, Revision: c.revision, Member: a.replica.Member}
	if findings := h.reconcileVerification(a, c); findings != nil {
		result.Replicas = append(result.Replicas, cluster.ReplicaReport{Queue: a.queue.Name, Member: a.replica.Member, Findings: findings})
	}
	if err := c.failure(); err != nil {
		result.faults = append(result.faults, fmt.Errorf("a replica of the queue %s: %w", a.queue.Name, err))
		report.Fault = fmt.Sprintf("%v; %s", err, damageRemedy)
		if a.replica.Fault == "" && replica.IsDamage(err) {
			result.Replicas = append(result.Replicas, report)
		}
		// Trying again will not free a descriptor, so a command that waits for this start is told.
		if errors.Is(err, syscall.EMFILE) && a.replica.Founder && a.placement.Host == h.id && !a.placement.Started {
			result.noteStart(a, 0, err)
		}
		return
	}
	if c.exchange == nil {
		return
	}
	if err := h.disk.save(a.queue); err != nil {
		result.faults, result.retry = append(result.faults, err), true
	}
	status := c.exchange.Status()
	if status.Replica.Leadership != 0 && slices.ContainsFunc(a.placement.Replicas, func(r cluster.Replica) bool { return r.Leaving || !r.Voter }) {
		for _, m := range status.Replica.Members {
			if m.Voter {
				report.Voters = append(report.Voters, int64(m.ID))
			} else {
				report.Learners = append(report.Learners, int64(m.ID))
			}
		}
	}
	if !a.replica.Created || a.replica.Fault != "" || report.Voters != nil {
		result.Replicas = append(result.Replicas, report)
	}
	if home := status.Home; a.queue.Keyed != nil && home.Version > a.queue.Keys.Version {
		result.Homes = append(result.Homes, cluster.HomeReport{QueueID: a.queue.ID, Exchange: a.placement.ID, Version: home.Version, Keys: home.Keys})
	}
	if status.End != nil && status.Replica.Leadership != 0 {
		run := a.run()
		run.End, run.Subscribers = status.End, status.Positions
		result.Retired = append(result.Retired, run)
	}

	shouldLead := a.placement.Host == h.id && a.queue.Running
	var err error
	switch wantPorts := shouldLead && !a.queue.NoPlainPorts; {
	case wantPorts && c.ports == 0:
		c.ports, err = h.bindFreeBlock(state, a, c.exchange.Bind)
	case !wantPorts && c.ports != 0:
		c.ports, err = 0, c.exchange.Bind(0)
	}
	if shouldLead && (err != nil || status.Replica.Leader != 0) {
		result.noteStart(a, c.ports, err)
	}
}

// applyTombstones deletes the data that the new tombstones of state name.
func (h *Host) applyTombstones(state *cluster.State) error {
	for _, t := range state.Tombstones {
		if t.Revision <= h.disk.tombstonesApplied {
			continue
		}
		for key, c := range h.closing {
			if key.queue == t.Queue && (t.Member == 0 || t.Member == c.member) {
				h.awaitClosed(key)
			}
		}
		if err := h.disk.deleteData(t); err != nil {
			return fmt.Errorf("cannot delete a removed queue's messages: %w", err)
		}
	}
	h.disk.tombstonesApplied = state.Revision
	return nil
}

// awaitClosed waits for a stopped replica to close its files, which takes a second at most.
func (h *Host) awaitClosed(key componentKey) {
	if p := h.closing[key]; p != nil {
		<-p.ended
		delete(h.closing, key)
	}
}

// noteTrouble reports what is wrong with a replica. It says nothing of a healthy one.
func (r *reconcileResult) noteTrouble(c *component) {
	t := cluster.Trouble{Member: c.member}
	if err := c.failure(); err != nil {
		t.Fault = err.Error()
	} else if c.exchange == nil {
		t.Fault = "it is halted for a salvage"
	} else {
		s := c.exchange.Status()
		t.Damage, t.Leaderless, t.Full, t.Behind = s.Replica.Damage, s.Replica.Leader == 0, s.Full, s.Replica.Behind
		if s.Replica.Leadership != 0 {
			t.StuckMove = s.StuckMove
		}
	}
	if t.Fault != "" || t.Damage != "" || t.Leaderless || t.Full != "" || len(t.Behind) > 0 || t.StuckMove != "" {
		r.Troubles = append(r.Troubles, t)
	}
	r.retry = r.retry || t.Full != "" // An Exchange that was full between two of its ticks never says that this has passed.
}
