// Package replica keeps a commit log, and the state that follows from it, alike on several hosts. Each host runs
// one replica, which is a member of their Raft group; the two words mean the same. The package joins etcd's raft,
// which decides, to package commitlog, which stores, and to a [Transport], which sends.
//
// A proposal waits in the member's inbox (propose.go) for the member's one goroutine (node.go), which gives it to
// raft. That goroutine then does what raft asks for (ready.go): it sends the entry to the followers, appends and
// syncs it, and applies it to the state machine once a majority has synced it.
//
// The Raft log is the message log, so a snapshot does not replace it. A snapshot starts a new member's log where
// the leader's starts, and brings the leader's present state. The entries in between follow as ordinary appends,
// and are stored without being applied again.
package replica

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

const (
	// maxBacklogBytes is how much may be proposed and not yet applied before proposers must wait.
	maxBacklogBytes = 16 << 20
	// maxInboxBytes bounds the Raft messages and forwarded proposals that wait in one inbox.
	maxInboxBytes = 32 << 20
	// overheadBytes is added to the size of each Raft message or proposal that counts against a bound.
	overheadBytes = 256
)

var (
	// ErrNotLeader means that the leadership under which something was proposed has ended.
	ErrNotLeader = errors.New("this replica does not lead")
	// ErrNoLeader means that no leader is known to forward a proposal to.
	ErrNoLeader = errors.New("no leader is available: a majority of the replicas must be up")
	// ErrMissing means that a member's directory holds no log.
	ErrMissing = errors.New("the replica's log is missing")

	errLostData = errors.New("the replica has lost data that it once stored")
)

// IsDamage reports whether an error of Open or Run means that the member cannot run again as it is. After any other
// error it may be opened again. A hole in the commit log is such another error, because the member repairs it.
func IsDamage(err error) bool {
	var damage *commitlog.DamageError
	return errors.As(err, &damage) && !commitlog.IsHole(err) || errors.Is(err, errBeyondRepair) || errors.Is(err, ErrMissing) || errors.Is(err, errLostData)
}

// HasLostData reports whether an error of Run shows that the member has lost entries that it had acknowledged.
// Opening it again would not show that, so the caller must keep it from ever voting again.
func HasLostData(err error) bool { return errors.Is(err, errLostData) }

// Replica is this host's member of a Raft group. Any goroutine may call its methods: they put work in an inbox,
// which the goroutine in Run empties.
type Replica struct {
	config  Config
	log     *commitlog.Log
	node    *node
	wake    notify.Signal // notified when the inbox has work
	applied atomic.Uint64 // Status.Applied, which is node.raftApplied, kept apart so that applying takes no lock
	// quiescent is set while ticks would change nothing, because the member leads a Raft group of one.
	quiescent atomic.Bool
	repairs   atomic.Int64         // counts the repairs
	rest      atomic.Pointer[rest] // node.rest, for the Transport

	mu            sync.Mutex
	inbox         inbox
	status        Status
	canForward    bool // whether a proposal can be forwarded to a leader now
	backlog       int  // bytes proposed under the current leadership and not yet applied
	backlogShrunk notify.Cond
	// The calls of ConfirmLeadership are numbered. readsChanged is broadcast when some are confirmed, or cannot be.
	readsAsked, readsConfirmed uint64
	readsChanged               notify.Cond
	// The calls of Verify are numbered, so that each can wait for a round of repair that started after it.
	verifyAsked, verifyAnswered int
	stalled                     bool // Findings.Stalled, as of the last answer
	ended                       bool
	// holesChanged is broadcast when a hole may have been filled, or a call of Verify answered.
	holesChanged notify.Cond
}

// Open loads a member and restores its state machine. The caller must then call Run, because only Run closes the
// commit log. It does so at once if its context has ended.
func Open(config Config) (*Replica, error) {
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	r := &Replica{config: config, wake: notify.NewSignal()}
	config.Storage.OnDamage = func() { r.enqueue(func(box *inbox) { box.damaged = true }) }
	l, err := openLog(config)
	if err != nil {
		return nil, err
	}
	r.log = l
	r.node, err = newNode(r)
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return r, nil
}

// Run takes part in the Raft group until ctx ends or the member fails. At ctx's end it transfers the lead, saves a
// checkpoint and returns nil. It may be called only once.
func (r *Replica) Run(ctx context.Context) error {
	err := r.config.Transport.register(r)
	if err == nil {
		err = recoverPanic(r.node, func() error { return r.node.run(ctx) })
		r.config.Transport.unregister(r)
	}
	r.node.endLeadership()
	r.setStatus(Status{Members: r.node.members}, false)
	r.mu.Lock()
	r.ended = true
	r.inbox.releaseMemory()
	r.holesChanged.Broadcast()
	r.mu.Unlock()
	return errors.Join(err, r.log.Close())
}

// SetMembers says who should be in the Raft group. Call it on every member, since any may come to lead. The leader
// adds new members as learners, promotes them once they have caught up, and then removes the others. A list that
// is empty, or has a lower revision than the one that caused the last change, is ignored.
func (r *Replica) SetMembers(revision int64, want []Member) {
	desired := &desiredMembers{revision: revision, members: slices.Clone(want)}
	r.enqueue(func(box *inbox) { box.desired = desired.orNewer(box.desired) })
}

// PreferLeader makes the leader transfer the lead to a member once that is a live voter that has caught up. 0 prefers nobody.
func (r *Replica) PreferLeader(member uint64) {
	r.enqueue(func(box *inbox) { box.preferred = &member })
}

// Trim asks for the deletion of the segments that are applied and hold no message after offset. It does not wait.
func (r *Replica) Trim(offset int64) { r.enqueueTrim(offset, false) }

// TrimForFullDisk is Trim for a full disk. It frees the unneeded start of a segment even for a small gain.
func (r *Replica) TrimForFullDisk(offset int64) { r.enqueueTrim(offset, true) }

func (r *Replica) enqueueTrim(offset int64, forFullDisk bool) {
	r.enqueue(func(box *inbox) {
		if box.trim == nil || *box.trim < offset {
			box.trim = &offset
		}
		box.forFullDisk = box.forFullDisk || forFullDisk
	})
}

// Fail makes Run end with err. A reader of the commit log calls it on damage other than a hole.
func (r *Replica) Fail(err error) {
	r.enqueue(func(box *inbox) {
		if box.failure == nil {
			box.failure = err
		}
	})
}

// Log returns the commit log, for reading. Entries after Status.Applied may yet be replaced.
func (r *Replica) Log() *commitlog.Log { return r.log }

// Status returns what this member knows now.
func (r *Replica) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	status := r.status
	status.Members, status.Behind = slices.Clone(status.Members), slices.Clone(status.Behind)
	status.Applied = r.applied.Load()
	return status
}

func (r *Replica) setStatus(status Status, canForward bool) {
	r.mu.Lock()
	old := r.status
	r.status, r.canForward = status, canForward
	if old.Damage != status.Damage {
		r.holesChanged.Broadcast()
	}
	r.mu.Unlock()
	if old.Leader != status.Leader || old.LeaderAddress != status.LeaderAddress || !slices.Equal(old.Members, status.Members) ||
		old.Damage != status.Damage || !slices.Equal(old.Behind, status.Behind) {
		r.notifyChange()
	}
}

func (r *Replica) notifyChange() {
	if r.config.OnChange != nil {
		r.config.OnChange()
	}
}
