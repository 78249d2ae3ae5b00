// Package replica keeps a log, and the state that follows from it, alike on several hosts. It joins
// etcd's raft, which decides, to package log, which stores, and to a Transport, which sends.
//
// The raft log is the message log, so a snapshot does not replace it. A snapshot starts a new
// member's log where the leader's starts, and brings the leader's present state. The entries in
// between follow as ordinary appends, and are stored without being applied again.
package replica

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

const (
	// room is how many bytes may be proposed and not yet applied before AwaitRoom waits.
	room = 16 << 20
	// maxMail bounds the bytes of messages, and of forwarded proposals, that wait for a group.
	maxMail = 32 << 20
	// overhead is what a message or a proposal counts beyond its bytes.
	overhead = 256
)

var (
	// ErrNotLeader means that a lease is over.
	ErrNotLeader = errors.New("this replica does not lead")
	// ErrNoLeader means that there is nobody to forward a proposal to just now.
	ErrNoLeader = errors.New("no leader is available: a majority of the replicas must be up")
	// ErrMissing means that a member's directory holds no log.
	ErrMissing = errors.New("the replica's log is missing")

	errForgot = errors.New("the replica has lost data that it once stored")
)

// IsDamage reports whether an error of Open or Run means that the member cannot run again as it is.
// After any other error it may be opened anew. That includes a hole in its log, which is repaired.
func IsDamage(err error) bool {
	var damage *commitlog.DamageError
	return errors.As(err, &damage) && !commitlog.IsHole(err) || errors.Is(err, errBeyondRepair) || errors.Is(err, ErrMissing) || errors.Is(err, errForgot)
}

// HasForgotten reports whether an error of Run shows that the member has lost what it promised to
// keep. Opening it again would not show that, and it must never vote again.
func HasForgotten(err error) bool { return errors.Is(err, errForgot) }

// Member is one replica of a group.
type Member struct {
	ID uint64 `json:"id"`
	// Address is the name of its host.
	Address string `json:"address"`
	// Voter is false for a learner. In Config.Founders and SetMembers it is ignored.
	Voter bool `json:"voter"`
}

// Lease is one unbroken spell of leading, or 0 for none. A group's later leases are greater.
type Lease uint64

// Machine is the state that follows from the log. It is called only from Open and from Run's
// goroutine, and may call the Group's methods that do not block.
type Machine interface {
	// Apply takes the committed proposals, in order. It may keep Data, but not change it. An error
	// stops the member, since to skip a proposal would set it apart from the others.
	Apply(commitlog.Entry) error
	// Checkpoint returns the state for Restore.
	Checkpoint() []byte
	// Restore replaces the state. A member that has none yet is given nil.
	Restore([]byte) error
	// Lead is given a lease once this member leads and has applied all earlier entries, and 0 when
	// that ends. What was proposed under the lease may still be applied afterwards.
	Lead(Lease)
}

// Config describes one member of a group.
type Config struct {
	Group  string
	Member uint64
	Dir    string
	// Storage.Repairable must be true only once every member understands requests for repair.
	Storage commitlog.Options
	// Free, if set, returns the bytes that the disk has free. A follower takes no messages beyond that.
	Free func() int64
	// Create makes Dir if it is missing. It must be false once the member may have run: a member
	// that starts afresh under its old ID has forgotten what it promised.
	Create bool
	// Founders are, with Create, the first voters, whose state is Initial. Without any the member
	// waits, empty, for a leader's snapshot.
	Founders  []Member
	Initial   []byte
	Machine   Machine
	Transport *Transport
	// Locate, if set, names a member's host. "" falls back on the address that it was last heard
	// from, and then on Member.Address.
	Locate func(member uint64) string
	// Forward lets any member propose, under lease 0.
	Forward bool
	// Memory, if set, bounds the entries that wait for all the groups that share it.
	Memory *memory.Pool
	// Changed, if set, is called when Status has changed in more than Applied. It must not block.
	Changed func()
	// Repaired, if set, is told of each repair. It must not block.
	Repaired func(what string)
	Log      *slog.Logger
}

// Proposal is an entry to be.
type Proposal struct {
	Count, Time int64
	// Data becomes the group's.
	Data []byte
}

// Status is what a member knows of its group.
type Status struct {
	Leader        uint64
	LeaderAddress string
	Lease         Lease
	Members       []Member
	// Applied is the index up to which the log is synced here, committed and applied.
	Applied uint64
	// Damage says what is damaged in this member's log and awaits repair. It is "" if nothing is.
	Damage string
	// Behind lists, on a leader, the members that have been silent or catching up for over 2 s.
	Behind []uint64
}

// Group is this host's member of a group. Its methods are for any goroutine: they leave word for
// the one that is in Run.
type Group struct {
	config  Config
	log     *commitlog.Log
	node    *node
	bell    notify.Signal
	applied atomic.Uint64
	// resting is set while ticks would change nothing.
	resting atomic.Bool
	repairs atomic.Int64

	mu         sync.Mutex
	mail       mail
	status     Status
	forwarding bool // whether proposals are taken under lease 0
	backlog    int  // the bytes proposed under the lease and not yet applied
	roomier    notify.Cond
	verifying  verifying
	ended      bool
	// mended is broadcast when a hole may have gone.
	mended notify.Cond
}

// mail is what has come for Run's goroutine since it last looked.
type mail struct {
	letters   []letter
	leases    []*memory.Lease // of the letters that bring entries
	leased    []Proposal
	forwarded []Proposal
	bytes     int // of letters and forwarded
	tick      bool
	trim      *int64
	closely   bool // whether to trim so
	damaged   bool // a read has met a new hole
	verify    int  // the number of the latest call of Verify
	roster    *roster
	preferred *uint64
	failure   error
}

// Open loads a member and restores its Machine. The caller must then call Run, which alone closes
// the log, and does so at once if its context has ended.
func Open(config Config) (*Group, error) {
	if config.Log == nil {
		config.Log = slog.New(slog.DiscardHandler)
	}
	g := &Group{config: config, bell: notify.NewSignal()}
	config.Storage.Damaged = func() { g.post(func(m *mail) { m.damaged = true }) }
	s, saved, err := openStore(config)
	if err != nil {
		return nil, err
	}
	g.log = s.log
	if g.node, err = newNode(g, s, saved); err != nil {
		return nil, errors.Join(err, s.log.Close())
	}
	return g, nil
}

// Run takes part in the group until ctx ends or the member fails. At ctx's end it hands leadership
// over, saves a checkpoint and returns nil. It is called once.
func (g *Group) Run(ctx context.Context) error {
	err := g.config.Transport.join(g)
	if err == nil {
		err = guard(g.node, func() error { return g.node.run(ctx) })
		g.config.Transport.leave(g)
	}
	g.node.endLease()
	g.publish(Status{Members: g.node.members}, false)
	g.mu.Lock()
	g.ended = true
	g.mail.release()
	g.mended.Broadcast()
	g.mu.Unlock()
	return errors.Join(err, g.log.Close())
}

// Propose queues a proposal, and never blocks. Of one lease's proposals, those that are ever applied
// are the first ones, in order and without a hole. A forwarded proposal may be lost without notice.
func (g *Group) Propose(lease Lease, p Proposal) error {
	if p.Count < 0 {
		return errors.New("a proposal cannot hold a negative number of messages")
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case lease != 0 && lease == g.status.Lease:
		g.mail.leased = append(g.mail.leased, p)
		g.backlog += len(p.Data) + overhead
	case lease != 0 || !g.config.Forward:
		return ErrNotLeader
	case !g.forwarding || g.mail.bytes > maxMail:
		return ErrNoLeader
	default:
		g.mail.forwarded = append(g.mail.forwarded, p)
		g.mail.bytes += len(p.Data) + overhead
	}
	g.bell.Notify()
	return nil
}

// AwaitRoom waits until under 16 MiB is proposed and not yet applied. It is what bounds the memory
// that a lease's proposals take. It returns ErrNotLeader when the lease is over.
func (g *Group) AwaitRoom(ctx context.Context, lease Lease) error {
	if lease == 0 && g.config.Forward {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	over := func() bool { return lease == 0 || lease != g.status.Lease }
	if err := g.roomier.Until(ctx, &g.mu, func() bool { return over() || g.backlog < room }); err != nil {
		return err
	}
	if over() {
		return ErrNotLeader
	}
	return nil
}

// SetMembers says who should be in the group. Tell every member, since any may come to lead. The
// leader adds newcomers as learners, promotes them once they have caught up, and then removes the
// others. A list that is empty, or older than the one behind the last change, is ignored.
func (g *Group) SetMembers(revision int64, want []Member) {
	r := &roster{revision: revision, members: slices.Clone(want)}
	g.post(func(m *mail) { m.roster = r.orNewer(m.roster) })
}

// Prefer makes the leader hand over to a member once that is a live voter that has caught up.
// 0 prefers nobody.
func (g *Group) Prefer(member uint64) {
	g.post(func(m *mail) { m.preferred = &member })
}

// Trim has the segments deleted that are applied and hold no message after offset. It does not wait.
func (g *Group) Trim(offset int64) { g.postTrim(offset, false) }

// TrimClosely is Trim for a full disk. It also frees the start of a segment that is still needed.
func (g *Group) TrimClosely(offset int64) { g.postTrim(offset, true) }

func (g *Group) postTrim(offset int64, closely bool) {
	g.post(func(m *mail) {
		if m.trim == nil || *m.trim < offset {
			m.trim = &offset
		}
		m.closely = m.closely || closely
	})
}

// Fail makes Run end with err. It is for a reader of Log that meets damage other than a hole.
func (g *Group) Fail(err error) {
	g.post(func(m *mail) {
		if m.failure == nil {
			m.failure = err
		}
	})
}

// Log returns the log, for reading. Entries after Status.Applied may yet be replaced.
func (g *Group) Log() *commitlog.Log { return g.log }

// Status returns what this member knows now.
func (g *Group) Status() Status {
	g.mu.Lock()
	defer g.mu.Unlock()
	status := g.status
	status.Members, status.Behind = slices.Clone(status.Members), slices.Clone(status.Behind)
	status.Applied = g.applied.Load()
	return status
}

func (g *Group) post(write func(*mail)) {
	g.mu.Lock()
	write(&g.mail)
	g.mu.Unlock()
	g.bell.Notify()
}

// deliver drops the letter if too much is waiting. Raft will send it again.
func (g *Group) deliver(l letter, size int) {
	g.post(func(m *mail) {
		if m.bytes > maxMail || g.ended {
			return
		}
		if len(l.message.GetEntries()) > 0 {
			lease := new(g.config.Memory.Lease())
			if !lease.Try(size) {
				return
			}
			m.leases = append(m.leases, lease)
		}
		m.letters = append(m.letters, l)
		m.bytes += size + overhead
	})
}

// release follows the writing of the mail's entries.
func (m *mail) release() {
	for _, lease := range m.leases {
		lease.Release()
	}
}

// tick counts once however long the group was busy, so that a stall does not look like silence.
func (g *Group) tick() {
	if !g.resting.Load() {
		g.post(func(m *mail) { m.tick = true })
	}
}

func (g *Group) takeMail() mail {
	g.mu.Lock()
	defer g.mu.Unlock()
	m := g.mail
	g.mail = mail{}
	return m
}

// setLease returns what was still queued under the previous lease.
func (g *Group) setLease(lease Lease) []Proposal {
	g.mu.Lock()
	defer g.mu.Unlock()
	left := g.mail.leased
	g.status.Lease, g.mail.leased, g.backlog = lease, nil, 0
	g.roomier.Broadcast()
	return left
}

func (g *Group) release(bytes int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.backlog = max(0, g.backlog-bytes)
	g.roomier.Broadcast()
}

func (g *Group) publish(status Status, forwarding bool) {
	g.mu.Lock()
	old := g.status
	g.status, g.forwarding = status, forwarding
	if old.Damage != status.Damage {
		g.mended.Broadcast()
	}
	g.mu.Unlock()
	if old.Leader != status.Leader || old.LeaderAddress != status.LeaderAddress || !slices.Equal(old.Members, status.Members) ||
		old.Damage != status.Damage || !slices.Equal(old.Behind, status.Behind) {
		g.changed()
	}
}

func (g *Group) changed() {
	if g.config.Changed != nil {
		g.config.Changed()
	}
}
