package zmtp

import "crypto/tls"

// A secured outbox encrypts late and little at a time, so that a message for many stalled peers is
// still held once: at most blocksPerSeal entries, of at most sharedPiece bytes each.
const (
	blocksPerSeal = 8
	sharedPiece   = 2 * blockSize
)

// sealsAtOnce reports whether a write is encrypted on the caller's goroutine, which saves a copy and
// a wake-up. Large shared parts need no copy, and are better encrypted for many peers side by side.
func sealsAtOnce(parts blockList, shared bool) bool {
	size := parts.size()
	return size <= blockSize || !shared && size <= ChunkSize
}

// writeSealed encrypts parts and tries the socket. What that does not take waits in o.sealed.
func (o *outbox) writeSealed(parts blockList) error {
	if len(parts) > 1 && (parts.size() <= blockSize || len(parts) > blocksPerSeal) { // Otherwise each would be a TLS record.
		chunk := chunks.Get().(*[ChunkSize]byte)
		defer chunks.Put(chunk)
		joined := chunk[:0]
		for _, part := range parts {
			joined = append(joined, part...)
		}
		parts = blockList{joined}
	}
	var room [blocksPerSeal][]byte
	sealed, err := o.secured.seal(room[:0], parts...)
	defer sealed.recycle()
	if err != nil || len(sealed) == 0 {
		return err
	}
	written, err := o.direct.tryWrite(sealed)
	if err != nil {
		return err
	}
	for _, part := range sealed {
		skip := min(written, len(part))
		written -= skip
		o.sealed = o.sealed.add(part[skip:])
	}
	o.account(o.sealed.size())
	return nil
}

// sealBatch turns plain blocks into encrypted ones, which then count as pending in their place.
func (o *outbox) sealBatch(plain blockList) (blockList, error) {
	defer plain.recycle()
	sealed, err := o.secured.seal(make(blockList, 0, len(plain)+1), plain...)
	o.wrote(plain.size()-sealed.size(), err)
	return sealed, err
}

// endCipher queues the record with which TLS ends a direction. CURVE has none.
func (o *outbox) endCipher() error {
	if o.secured == nil || o.conn.curve != nil {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.err != nil {
		return o.err
	}
	if err := o.secured.cipher.(*tls.Conn).CloseWrite(); err != nil {
		return err
	}
	last, err := o.secured.seal(nil)
	o.sealed = append(o.sealed, last...)
	o.account(last.size())
	o.startWriter()
	return err
}
