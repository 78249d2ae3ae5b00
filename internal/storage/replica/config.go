package replica

import (
	"log/slog"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

// Member is one replica of a Raft group.
type Member struct {
	ID uint64 `json:"id"`
	// Address is the name of the member's host.
	Address string `json:"address"`
	// Voter is false for a learner. In Config.Founders and SetMembers it is ignored.
	Voter bool `json:"voter"`
}

// Leadership identifies one unbroken period in which a member leads and takes proposals; 0 means none. It ends when the
// member loses the lead, starts to transfer it, or has a proposal dropped by raft, so one Raft term can have several.
// Its value is the index of the no-op entry that began it, so later ones of a Raft group are greater.
type Leadership uint64

// StateMachine is the state that follows from the commit log. It is called only from Open and from Run's goroutine, and
// may call those methods of its replica that do not block.
type StateMachine interface {
	// Apply is given each committed proposal, in order. It may keep Data, but not change it. An error stops the
	// member, because skipping a proposal would make its state differ from the others'.
	Apply(commitlog.Entry) error
	// Checkpoint returns the state for Restore.
	Checkpoint() []byte
	// Restore replaces the state. A member that has none yet is given nil.
	Restore([]byte) error
	// Lead is called with a new leadership once this member leads and has applied all earlier entries, and with 0
	// when that ends. What was proposed under a leadership may still be applied after its end.
	Lead(Leadership)
	// Handover is called before a leadership ends by plan. What it proposes commits before the next leader begins.
	Handover()
	// FirstNeeded returns the index of the first entry that no trim may delete, or 0 if offsets alone decide that.
	FirstNeeded() uint64
}

// Config describes one member of a Raft group.
type Config struct {
	// RaftGroup names the Raft group, Member is this member's ID in it, and Dir holds the member's commit log.
	RaftGroup string
	Member    uint64
	Dir       string
	// Storage.Repairable must be true only once every member understands requests for repair.
	Storage commitlog.Options
	// DiskFree, if set, returns the bytes that the disk has free. A follower stores no messages beyond that.
	DiskFree func() int64
	// Create makes Dir if it is missing. It must be false once the member may have run, because a member that
	// starts afresh under its old ID has forgotten its vote and the entries that it acknowledged.
	Create bool
	// Founders are, with Create, the first voters, whose state is Initial. Without any the member
	// waits, empty, for a leader's snapshot.
	Founders     []Member
	Initial      []byte
	StateMachine StateMachine
	Transport    *Transport
	// Locate, if set, names a member's host. If it returns "", the host that last sent a message for the member is
	// used, or else Member.Address.
	Locate func(member uint64) string
	// Forward lets any member propose, with the leadership 0. Such a proposal is forwarded to the leader.
	Forward bool
	// Memory, if set, bounds the received entries that wait in the inboxes of all replicas that share it.
	Memory *memory.Pool
	// OnChange, if set, is called when Status has changed in more than Applied. It must not block.
	OnChange func()
	// OnRepair, if set, is called with a description of each repair. It must not block.
	OnRepair func(what string)
	Logger   *slog.Logger
}

// Status is what a member knows of its Raft group.
type Status struct {
	Leader        uint64
	LeaderAddress string
	Leadership    Leadership
	Members       []Member
	// Applied is the index up to which entries are committed, synced here and applied.
	Applied uint64
	// Damage describes what awaits repair in this member's commit log. It is "" if nothing does.
	Damage string
	// Behind lists, on a leader, the members that have been silent or catching up for over 2 s.
	Behind []uint64
}
