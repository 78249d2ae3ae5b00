package zmtp

import (
	"context"
	"fmt"
	"time"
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
	// budget is nil on a dialled connection, which has no such bounds.
	budget   *budget
	reserved int64
	begun    time.Time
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

// reserve grows the lease to size. What it holds stays counted while it waits, and the timeout parts
// messages that wait for each other.
func (l *lease) reserve(size int) error {
	if l.budget == nil || int64(size) <= l.reserved {
		return nil
	}
	ctx, cancel := context.WithTimeout(l.conn.life, 2*largeStall)
	defer cancel()
	defer context.AfterFunc(l.budget.serving, cancel)()
	if err := l.budget.incoming.Acquire(ctx, int64(size)-l.reserved); err != nil {
		return fmt.Errorf("no memory came free for a message of %d bytes: %w", size, err)
	}
	l.reserved, l.begun = int64(size), time.Time{} // the wait for memory was not the peer's doing
	return nil
}

func (l *lease) unreserve() {
	if l.reserved > 0 {
		l.budget.incoming.Release(l.reserved)
	}
	l.reserved = 0
}
