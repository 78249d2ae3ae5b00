package zmtp

import "crypto/tls"

// A secured outbox encrypts late and little at a time, so that a message for many stalled peers is
// still held once: at most blocksPerSeal entries, of at most sharedPiece bytes each.
const (
	blocksPerSeal = 8
	sharedPiece   = 2 * blockSize
)

// writeSealed is the secured form of the write on the caller's goroutine, for up to a block of
// bytes. What the socket does not take of them waits in o.sealed.
func (o *outbox) writeSealed(parts [][]byte) error {
	block := blocks.Get().(*[blockSize]byte)
	defer blocks.Put(block)
	joined := block[:0] // to make one record
	for _, part := range parts {
		joined = append(joined, part...)
	}
	var room [2][]byte
	sealed, err := o.carrier.seal(room[:0], joined)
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

// sealBatch turns what the writer has taken into what the socket gets, which then counts as pending.
func (o *outbox) sealBatch(plain blockList) (blockList, error) {
	defer plain.recycle()
	sealed, err := o.carrier.seal(make(blockList, 0, len(plain)+1), plain...)
	o.wrote(plain.size()-sealed.size(), err)
	return sealed, err
}

// endCipher queues the record with which TLS ends a direction. CURVE has none.
func (o *outbox) endCipher() error {
	if o.carrier == nil {
		return nil
	}
	cipher, ok := o.carrier.cipher.(*tls.Conn)
	if !ok {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.err != nil {
		return o.err
	}
	if err := cipher.CloseWrite(); err != nil {
		return err
	}
	last, err := o.carrier.seal(nil)
	o.sealed = append(o.sealed, last...)
	o.account(last.size())
	o.startWriter()
	return err
}
