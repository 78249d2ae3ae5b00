package zmtp

// ReleaseMessage frees the buffer of a large message that was received last, which the next read would otherwise do. It
// is for a goroutine that reads several connections in turn.
func (c *Conn) ReleaseMessage() {
	if c.in.isLarge() && !c.in.fillsLarge() {
		c.in.moveToSmall()
	}
}
