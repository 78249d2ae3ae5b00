package hostmgr

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
)

const wayOut = "with a healthy majority on other hosts it is rebuilt from them; without, see 'roqctl queue salvage --help'"

// replicaOn returns a host's replica of p. One that replaces a damaged one there comes later in the list.
func replicaOn(p cluster.Placement, host string) (cluster.Replica, bool) {
	for _, r := range slices.Backward(p.Replicas) {
		if r.Host == host {
			return r, true
		}
	}
	return cluster.Replica{}, false
}

func members(state *cluster.State, p cluster.Placement, chosen func(cluster.Replica) bool) []replica.Member {
	var all []replica.Member
	for _, r := range p.Replicas {
		if chosen(r) {
			all = append(all, replica.Member{ID: uint64(r.Member), Address: state.HostName(r.Host), Voter: true})
		}
	}
	return all
}

// repairs reports whether every host can answer a replica that asks for what it has lost.
func (h *Host) repairs() bool { return h.config.Dir.Level() > level.First }

func (h *Host) replicaConfig(state *cluster.State, d duty, p *part) *replica.Config {
	config := replica.Config{
		Group: d.placement.Group, Member: uint64(d.replica.Member), Dir: h.disk.replicaPath(d.queue.ID, d.replica.Member),
		Create: !d.replica.Created && d.replica.Salvages == 0, Transport: h.config.Transport, Changed: h.desired.Notify,
		Storage: commitlog.Options{FS: h.config.Dir.FS(), Repairable: h.repairs, Spare: h.config.Dir.Spare()}, DiskFree: h.disk.free.Load,
		Repaired: func(what string) {
			h.status.record(bsonproto.Event{Time: time.Now(), Kind: bsonproto.EventReplica, Queue: d.queue.Name,
				Text: fmt.Sprintf("repaired the replica of Exchange %d on %s, which %s", d.placement.ID, h.name, what)})
		},
		Locate: func(member uint64) string { return (*p.addresses.Load())[member] },
		Log:    h.config.Log.With("queue", d.queue.Name, "exchange", d.placement.ID),
	}
	// A founder that starts after another has been replaced cannot know them all, and joins like any other.
	founders := members(state, d.placement, func(r cluster.Replica) bool { return r.Founder })
	if d.replica.Founder && len(founders) == d.placement.Founders {
		config.Founders = founders
	}
	p.addresses.Store(new(map[uint64]string))
	return &config
}

func (p *part) updateReplica(state *cluster.State, d duty) {
	addresses := map[uint64]string{}
	for _, m := range members(state, d.placement, func(cluster.Replica) bool { return true }) {
		addresses[m.ID] = m.Address
	}
	p.addresses.Store(&addresses)
	leader, _ := replicaOn(d.placement, d.placement.Host)
	p.exchange.Update(exchange.Desired{
		Level:    level.Of(state.Level),
		Revision: d.queue.Revision, Members: members(state, d.placement, func(r cluster.Replica) bool { return !r.Leaving }),
		Leader: uint64(leader.Member), Storage: *d.queue.Storage, Retiring: d.placement.Retiring, Running: d.queue.Running,
		NoRoom: noRoom(state, d.placement),
		Groups: d.queue.Groups, Values: wire.SharedValues{Revision: d.queue.ValuesRevision, Values: d.queue.Values},
	})
}

// noRoom says so if the replicas whose disks have room are no majority. To write on would use up the
// reserve, and then not even the trimming that frees space could be committed.
func noRoom(state *cluster.State, p cluster.Placement) error {
	full := members(state, p, func(r cluster.Replica) bool { return r.Voter && state.Hosts[r.Host].Full })
	if voters := members(state, p, func(r cluster.Replica) bool { return r.Voter }); len(voters) < 2 || 2*len(full) < len(voters) {
		return nil
	}
	return fmt.Errorf("the disk of %s is full", full[0].Address)
}

// tendReplica gives the plain ports to the replica that should lead, and adds its news to the outcome.
func (h *Host) tendReplica(state *cluster.State, d duty, p *part, o *outcome) {
	report := cluster.ReplicaReport{Queue: d.queue.Name, Revision: p.revision, Member: d.replica.Member}
	if findings := h.tendVerification(d, p); findings != nil {
		o.Replicas = append(o.Replicas, cluster.ReplicaReport{Queue: d.queue.Name, Member: d.replica.Member, Findings: findings})
	}
	if err := p.failure(); err != nil {
		o.faults = append(o.faults, fmt.Errorf("a replica of the queue %s: %w", d.queue.Name, err))
		if report.Fault = fmt.Sprintf("%v; %s", err, wayOut); d.replica.Fault == "" && replica.IsDamage(err) {
			o.Replicas = append(o.Replicas, report)
		}
		return
	}
	if p.exchange == nil {
		return
	}
	if err := h.disk.save(d.queue); err != nil {
		o.faults, o.retry = append(o.faults, err), true
	}
	status := p.exchange.Status()
	if status.Replica.Lease != 0 && slices.ContainsFunc(d.placement.Replicas, func(r cluster.Replica) bool { return r.Leaving || !r.Voter }) {
		for _, m := range status.Replica.Members {
			if m.Voter {
				report.Voters = append(report.Voters, int64(m.ID))
			} else {
				report.Learners = append(report.Learners, int64(m.ID))
			}
		}
	}
	if !d.replica.Created || d.replica.Fault != "" || report.Voters != nil {
		o.Replicas = append(o.Replicas, report)
	}
	if status.End != nil && status.Replica.Lease != 0 {
		run := d.run()
		run.End = status.End
		o.Retired = append(o.Retired, run)
	}

	home := d.placement.Host == h.id && d.queue.Running
	var err error
	switch wantPorts := home && !d.queue.NoPlainPorts; {
	case wantPorts && p.ports == 0:
		p.ports, err = h.onFreeBlock(state, d, p.exchange.Bind)
	case !wantPorts && p.ports != 0:
		p.ports, err = 0, p.exchange.Bind(0)
	}
	if home && (err != nil || status.Replica.Leader != 0) {
		o.started(d, p.ports, err)
	}
}

// buryAll carries out the tombstones that are new.
func (h *Host) buryAll(state *cluster.State) error {
	for _, t := range state.Tombstones {
		if t.Revision <= h.disk.buried {
			continue
		}
		for key, p := range h.closing {
			if key.queue == t.Queue && (t.Member == 0 || t.Member == p.member) {
				h.awaitClosed(key)
			}
		}
		if err := h.disk.bury(t); err != nil {
			return errors.Join(errors.New("cannot delete a removed queue's messages"), err)
		}
	}
	h.disk.buried = state.Revision
	return nil
}

// awaitClosed waits for a stopped replica to let go of its files, which takes a second at most.
func (h *Host) awaitClosed(key partKey) {
	if p := h.closing[key]; p != nil {
		<-p.ended
		delete(h.closing, key)
	}
}
