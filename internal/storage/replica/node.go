package replica

import (
	"context"
	"fmt"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// farewell bounds how long a leader that is told to stop waits for its successor.
const farewell = 600 * time.Millisecond

// node is the part of a Group that only Run's goroutine touches.
type node struct {
	group  *Group
	config Config
	store  *store
	log    *commitlog.Log
	// raft is nil until all entries that are not applied can be read.
	raft        *raft.RawNode
	readFailure error

	// applied is the last entry that the Machine's state includes, and position the last one that
	// raft has handed over. After a snapshot, position is the lower until the log has caught up.
	applied, position uint64
	appliedTerm       uint64
	unapplied         window
	members           []Member // replaced, never changed
	revision          int64
	unsaved           struct{ entries, bytes int } // applied since the last checkpoint

	now       int // in ticks
	contacts  map[uint64]contact
	roster    *roster
	preferred uint64
	stopping  bool
	reign     reign
	repair    repair
	// trimmed is the furthest offset that the log has been told to trim to.
	trimmed int64
}

func newNode(g *Group, s *store, saved checkpoint) (*node, error) {
	n := &node{group: g, config: g.config, store: s, log: s.log, contacts: make(map[uint64]contact)}
	if err := n.restore(saved); err != nil {
		return nil, err
	}
	g.status.Members = n.members
	return n, n.startRaft()
}

// startRaft does nothing while a hole keeps raft from reading what it would have to apply.
func (n *node) startRaft() error {
	if _, stalled := n.unappliedHole(); stalled {
		return nil
	}
	commit, err := n.store.knownCommit(n.position)
	if commitlog.IsHole(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return guard(n, func() (err error) {
		n.raft, err = newRaft(n, commit)
		return err
	})
}

// awaitRaft repairs the log, and helps others to repair theirs, until raft runs or ctx ends.
func (n *node) awaitRaft(ctx context.Context) error {
	for n.raft == nil && ctx.Err() == nil {
		mail := n.group.takeMail()
		mail.release() // Without raft, no entry is kept.
		if mail.failure != nil {
			return mail.failure
		}
		for _, l := range mail.letters {
			if err := n.receive(l); err != nil {
				return err
			}
		}
		if err := n.tend(mail); err != nil {
			return err
		}
		if err := n.startRaft(); err != nil {
			return err
		}
		n.publish()
		if n.raft == nil {
			select {
			case <-n.group.bell:
			case <-ctx.Done():
			}
		}
	}
	return nil
}

func (n *node) restore(c checkpoint) error {
	if err := n.config.Machine.Restore(c.state); err != nil {
		return fmt.Errorf("restoring the checkpoint in %s: %w", n.config.Dir, err)
	}
	n.applied, n.members, n.revision = c.Applied, c.Members, c.Revision
	n.unapplied = nil
	n.position = min(c.Applied, n.log.Last().Index)
	n.group.applied.Store(n.position)
	return nil
}

func (n *node) run(ctx context.Context) error {
	if err := n.awaitRaft(ctx); err != nil || n.raft == nil {
		return err
	}
	if err := n.campaignEarly(); err != nil {
		return err
	}
	if err := n.work(ctx, func() bool { return false }); err != nil {
		return err
	}

	n.stopping = true
	if n.reign.handover == nil && n.reign.term != 0 {
		n.handOver(n.view().successor(n.roster, n.preferred))
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewell)
	defer cancel()
	if err := n.work(ctx, n.hasLeft); err != nil {
		return err
	}
	return n.saveProgress()
}

// work takes turns until ctx ends, or until raft has nothing to do and done is true.
func (n *node) work(ctx context.Context, done func() bool) error {
	for ctx.Err() == nil {
		if err := n.turn(); err != nil {
			return err
		}
		if n.raft.HasReady() {
			continue
		}
		if done() {
			break
		}
		select {
		case <-n.group.bell:
		case <-ctx.Done():
		}
	}
	return nil
}

// turn deals with all that came during the last one, so that a single fsync covers it.
func (n *node) turn() error {
	mail := n.group.takeMail()
	defer mail.release()
	if mail.failure != nil {
		return mail.failure
	}
	// Nothing has happened to raft since the lease was last checked, so these go in under it.
	n.proposeLeased(mail.leased)
	for _, l := range mail.letters {
		if err := n.receive(l); err != nil {
			return err
		}
	}
	n.forward(mail.forwarded)
	if mail.tick {
		n.now++
		n.raft.Tick()
		if err := n.campaignEarly(); err != nil {
			return err
		}
	}
	if err := n.handleReady(); err != nil {
		return err
	}
	if mail.tick && n.reign.term != 0 {
		n.measureLags()
	}
	if err := n.tend(mail); err != nil {
		return err
	}
	if err := n.govern(mail.tick, mail.roster != nil || mail.preferred != nil); err != nil {
		return err
	}
	n.publish()
	return nil
}

// tend deals with the mail that does not need raft.
func (n *node) tend(mail mail) error {
	n.roster = mail.roster.orNewer(n.roster)
	if mail.preferred != nil {
		n.preferred = *mail.preferred
	}
	if mail.verify != 0 {
		if err := n.restoreFiles(); err != nil {
			return err
		}
	}
	if mail.trim != nil {
		if err := n.trim(*mail.trim, mail.closely); err != nil {
			return err
		}
	}
	return n.tendHoles(mail)
}

// campaignEarly spares a lone voter, and a new group, the election timeout. The first founder asks
// at each of its first ticks, since the others may open a little later.
func (n *node) campaignEarly() error {
	if n.now >= electionTicks {
		return nil
	}
	voters, status := confState(n.members).Voters, n.raft.BasicStatus()
	first := len(voters) > 0 && voters[0] == n.config.Member
	if first && (len(voters) == 1 && n.now == 0 || status.GetTerm() == 1) {
		return n.raft.Campaign()
	}
	return nil
}

func (n *node) publish() {
	var leader uint64
	if n.raft != nil {
		leader = n.raft.BasicStatus().Lead
	}
	status := Status{Leader: leader, Lease: n.reign.lease, Members: n.members, Behind: n.reign.behind}
	status.Damage, _ = describeHoles(n.log.Holes())
	if status.Damage != "" && n.repair.stuck {
		status.Damage += "; no other replica has given it that"
	}
	if leader != raft.None {
		status.LeaderAddress = n.address(leader)
	}
	n.group.resting.Store(n.reign.lease != 0 && len(n.members) == 1)
	n.group.publish(status, leader != raft.None && n.reign.handover == nil && !n.stopping)
}
