package replica

import "github.com/roq-go/roq/internal/memory"

// inbox holds the work that has arrived since Run's goroutine last emptied it.
type inbox struct {
	messages    []inbound       // from other members
	memory      []*memory.Lease // reserved for the entries in messages
	proposals   []Proposal      // made under the current leadership
	forwarded   []Proposal      // made for any leader
	bytes       int             // the size of messages and forwarded
	tick        bool
	suspect     bool   // whether the leader's process seems to have ended
	trim        *int64 // the offset up to which to trim
	forFullDisk bool   // whether to trim even for a small gain
	damaged     bool   // whether a read has met a new hole
	verify      int    // the number of the latest call of Verify
	read        uint64 // the number of the latest call of ConfirmLeadership
	desired     *desiredMembers
	preferred   *uint64 // the member that should lead
	failure     error
}

// enqueue changes the inbox under the lock, and wakes Run's goroutine.
func (r *Replica) enqueue(write func(*inbox)) {
	r.mu.Lock()
	write(&r.inbox)
	r.mu.Unlock()
	r.wake.Notify()
}

// deliver queues a Raft message from another member. It drops the message if too much is waiting or there is no
// memory for its entries, and raft then sends it again.
func (r *Replica) deliver(in inbound, size int) {
	r.enqueue(func(box *inbox) {
		if box.bytes > maxInboxBytes || r.ended {
			return
		}
		if len(in.message.GetEntries()) > 0 {
			reserved := new(r.config.Memory.Lease())
			if !reserved.Try(size) {
				return
			}
			box.memory = append(box.memory, reserved)
		}
		box.messages = append(box.messages, in)
		box.bytes += size + overheadBytes
	})
}

// releaseMemory is called once the received entries have been written or dropped.
func (box *inbox) releaseMemory() {
	for _, reserved := range box.memory {
		reserved.Release()
	}
}

// tick queues a tick of raft's clock. Ticks that arrive while the member is busy count as one, so that its own
// stall does not look like the silence of others. It reports whether the last one still waits.
func (r *Replica) tick() (isBusy bool) {
	if !r.quiescent.Load() {
		r.enqueue(func(box *inbox) { isBusy, box.tick = box.tick, true })
	}
	return isBusy
}

// SuspectLeader brings the next election closer, for a caller that has seen the leader's process end. A leader that
// lives sends its next heartbeat in time all the same.
func (r *Replica) SuspectLeader() { r.enqueue(func(box *inbox) { box.suspect = true }) }

func (r *Replica) takeInbox() inbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	box := r.inbox
	r.inbox = inbox{}
	return box
}
