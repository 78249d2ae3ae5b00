package zmtp

import (
	"bytes"
	"errors"

	"github.com/roq-go/roq/internal/message/framing"
)

// Scan is [Layout.Scan] on the buffered bytes. It deals with the PINGs and PONGs that libzmq puts
// between the frames of a message, and takes them out, so get the bytes after calling it.
func (c *Conn) Scan(layout *Layout, limit int) (complete bool, err error) {
	for {
		complete, err = layout.Scan(c.Buffered(), limit)
		if err == nil || !errors.Is(err, framing.ErrInnerCommand) {
			return complete, err
		}
		b, at := c.Buffered(), layout.Size
		end := at + framing.ShortHeader + int(b[at+1])
		if end > len(b) {
			layout.Size = end
			return false, nil
		}
		if err := c.removeHeartbeat(b[:end], at); err != nil {
			return false, err
		}
	}
}

// removeHeartbeat handles the command b[at:], and removes it from the input buffer, which starts with b.
func (c *Conn) removeHeartbeat(b []byte, at int) error {
	command := b[at+framing.ShortHeader:]
	if !bytes.HasPrefix(command, []byte(pingName)) && !bytes.HasPrefix(command, []byte(pongName)) {
		return framing.ErrInnerCommand
	}
	if _, err := c.HandleCommand(command); err != nil {
		return err
	}
	if h := c.heartbeats; h != nil { // The heartbeat goroutine may be searching these bytes.
		h.mu.Lock()
		defer h.mu.Unlock()
	}
	size := len(b) - at
	copy(b[size:], b[:at])
	c.in.start += size
	return nil
}
