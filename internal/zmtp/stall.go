package zmtp

import (
	"errors"
	"syscall"
	"time"
)

// StockStall is how long a stock socket may take no bytes, and still count as reading. libzmq leaves
// TCP alone until its program has taken 500 messages, which at 50 a second takes 10 s.
const StockStall = 12 * time.Second

// CutOff returns why this side has ended the connection of a peer that had not left, or nil. It takes
// the error of the last read.
func (c *Conn) CutOff(readErr error) error {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	for _, err := range []error{c.out.err, readErr} {
		if isEviction(err) || errors.Is(err, syscall.ETIMEDOUT) {
			return err
		}
	}
	return nil
}
