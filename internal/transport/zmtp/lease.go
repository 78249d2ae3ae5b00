package zmtp

import (
	"context"
	"fmt"
	"time"

	"github.com/roq-go/roq/internal/memory"
)

// A message that does not fit the resting buffer has largeStall to arrive, and more for each byte
// that does. A peer that stalls or trickles is then closed, which frees the memory.
const (
	largeStall   = 15 * time.Second
	stallPerByte = time.Second / (64 << 10)
)

// lease is what a message on its way in may take of a server: memory from the budget, for a time.
type lease struct {
	conn *Conn
	// budget is nil on a dialled connection, whose messages may take any time.
	budget   *budget
	memory   memory.Lease
	reserved int
	begun    time.Time
}

func (l *lease) drawOn(pool *memory.Pool) {
	l.memory.Release()
	l.memory = pool.Lease()
	l.memory.Set(l.reserved)
}

// inTime runs read, and closes the connection if the message of which held bytes are here is overdue.
func (l *lease) inTime(held int, read func() (int, error)) (int, error) {
	if l.budget == nil {
		return read()
	}
	if l.begun.IsZero() {
		l.begun = time.Now()
	}
	overdue := time.AfterFunc(largeStall+time.Duration(held)*stallPerByte-time.Since(l.begun), l.conn.interrupt)
	n, err := read()
	if !overdue.Stop() {
		return 0, fmt.Errorf("a message stalled after %d bytes", held)
	}
	return n, err
}

// reserve grows the lease to size. What it holds stays counted while it waits.
func (l *lease) reserve(size int) error {
	switch {
	case size <= l.reserved:
		return nil
	case l.conn.member: // the hosts' own traffic is what frees most other memory
		l.memory.Set(size)
	case !l.memory.Try(size):
		if err := l.await(size); err != nil {
			l.memory.Set(l.reserved) // which gives up its place in line
			return fmt.Errorf("no memory came free for a message of %d bytes (see --max-memory): %w", size, err)
		}
	}
	l.reserved, l.begun = size, time.Time{} // the wait for memory was not the peer's doing
	return nil
}

// await holds a stock socket back for as long as it takes, since closing it would lose messages. A
// timeout parts large messages that wait for each other, and ends what a Go client has given up.
func (l *lease) await(size int) error {
	ctx, cancel := context.WithCancel(l.conn.life)
	defer cancel()
	if l.budget != nil {
		defer context.AfterFunc(l.budget.serving, cancel)()
	}
	if l.reserved > memory.Large || l.conn.out.goClient {
		var stop context.CancelFunc
		ctx, stop = context.WithTimeout(ctx, 2*largeStall)
		defer stop()
	}
	return l.memory.Wait(ctx, size)
}

// reserveLarge is reserve for a buffer beyond a chunk. It always counts as large, so that those who
// hold chunks never wait for one another.
func (l *lease) reserveLarge(size int) error { return l.reserve(max(size, memory.Large+1)) }

func (l *lease) unreserve() {
	if l.reserved > 0 {
		l.memory.Release()
	}
	l.reserved = 0
}
