package zmtp

import (
	"context"
	"errors"
	"io"
	"syscall"
	"time"
)

// StockStall is how long a stock socket may take no bytes, and still count as reading. libzmq leaves
// TCP alone until its program has taken 500 messages, which at 50 a second takes 10 s.
const StockStall = 12 * time.Second

// CutOff returns why this side has ended the connection of a peer that had not left, or nil. It takes
// the error of the last read.
func (c *Conn) CutOff(readErr error) error {
	if errors.Is(readErr, io.EOF) { // Only one call hears of a timeout, and the writer may have yet to note it.
		ctx, cancel := context.WithTimeout(context.Background(), lingerTimeout)
		defer cancel()
		_ = c.AwaitPending(ctx, 0) // Its error is read below.
	}
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	for _, err := range []error{c.out.err, readErr} {
		if isEviction(err) || errors.Is(err, syscall.ETIMEDOUT) {
			return err
		}
	}
	return nil
}
