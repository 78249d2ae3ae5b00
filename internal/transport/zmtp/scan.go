package zmtp

import "errors"

// Scan is [Layout.Scan] on the buffered bytes. It deals with the PINGs and PONGs that libzmq puts
// between the frames of a message, and takes them out, so get the bytes after calling it.
func (c *Conn) Scan(layout *Layout, limit int) (complete bool, err error) {
	for {
		complete, err = layout.Scan(c.Buffered(), limit)
		if err == nil || !errors.Is(err, errInnerCommand) {
			return complete, err
		}
		b, at := c.Buffered(), layout.Size
		end := at + shortHeader + int(b[at+1])
		if end > len(b) {
			layout.Size = end
			return false, nil
		}
		if err := c.removeHeartbeat(b[:end], at); err != nil {
			return false, err
		}
	}
}

// removeHeartbeat takes the buffered bytes up to the end of a command that starts at at.
func (c *Conn) removeHeartbeat(b []byte, at int) error {
	command := b[at+shortHeader:]
	if !hasPrefix(command, pingName) && !hasPrefix(command, pongName) {
		return errInnerCommand
	}
	if _, err := c.HandleCommand(command); err != nil {
		return err
	}
	if h := c.beats; h != nil { // It may be searching these bytes.
		h.mu.Lock()
		defer h.mu.Unlock()
	}
	size := len(b) - at
	copy(b[size:], b[:at])
	c.in.start += size
	return nil
}
