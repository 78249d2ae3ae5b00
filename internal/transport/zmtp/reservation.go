package zmtp

import (
	"context"
	"fmt"
	"time"

	"github.com/roq-go/roq/internal/memory"
)

// A message that does not fit the small buffer has arrivalTimeout to arrive, and more for each byte
// that does. A peer that stalls or trickles is then closed, which frees the memory.
const (
	arrivalTimeout = 15 * time.Second
	arrivalPerByte = time.Second / (64 << 10)
)

// reservation is the memory that an arriving message holds, for a limited time.
type reservation struct {
	conn *Conn
	// limits is nil on a dialled connection, whose messages may take any time.
	limits   *BufferLimits
	memory   memory.Lease
	reserved int
	// begun is when the message's time started to run, or zero.
	begun time.Time
}

func (r *reservation) init(c *Conn, limits *BufferLimits) {
	r.conn, r.limits = c, limits
	if limits != nil {
		r.memory = limits.Handshakes.Lease()
	}
}

func (r *reservation) moveToPool(pool *memory.Pool) {
	r.memory.Release()
	r.memory = pool.Lease()
	r.memory.Set(r.reserved)
}

// inTime runs read, and closes the connection if the message is overdue. held is how much of it has arrived.
func (r *reservation) inTime(held int, read func() error) error {
	if r.limits == nil {
		return read()
	}
	if r.begun.IsZero() {
		r.begun = time.Now()
	}
	overdue := time.AfterFunc(arrivalTimeout+time.Duration(held)*arrivalPerByte-time.Since(r.begun), r.conn.Interrupt)
	err := read()
	if !overdue.Stop() {
		return fmt.Errorf("a message stalled after %d bytes", held)
	}
	return err
}

// reserve grows the reservation to size. What it holds stays counted while it waits.
func (r *reservation) reserve(size int) error {
	switch {
	case size <= r.reserved:
		return nil
	case r.conn.profile.IsHost:
		r.memory.Set(size)
	case !r.memory.Try(size):
		if err := r.await(size); err != nil {
			r.memory.Set(r.reserved) // This gives up its place among the waiting leases.
			return fmt.Errorf("no memory came free for a message of %d bytes (see --max-memory): %w", size, err)
		}
	}
	r.reserved, r.begun = size, time.Time{} // The wait for memory was not the peer's fault.
	return nil
}

// await holds a ZeroMQ socket back for as long as it takes, since closing it would lose messages. A
// timeout ends a deadlock of large messages that wait for each other, and a wait that a Go client has given up.
func (r *reservation) await(size int) error {
	ctx, cancel := context.WithCancel(r.conn.life)
	defer cancel()
	if r.limits != nil {
		defer context.AfterFunc(r.limits.Serving, cancel)()
	}
	if r.reserved > memory.Large || r.conn.profile.GoClient {
		var stop context.CancelFunc
		ctx, stop = context.WithTimeout(ctx, 2*arrivalTimeout)
		defer stop()
	}
	return r.memory.Wait(ctx, size)
}

// reserveLarge is reserve for a buffer beyond a chunk. It always counts as large, so that those who
// hold chunks never wait for one another.
func (r *reservation) reserveLarge(size int) error { return r.reserve(max(size, memory.Large+1)) }

func (r *reservation) unreserve() {
	if r.reserved > 0 {
		r.memory.Release()
	}
	r.reserved = 0
}
