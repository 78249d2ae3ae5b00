package curve

import (
	"bytes"
	"fmt"
	"io"

	"github.com/roq-go/roq/internal/message/framing"
	"golang.org/x/crypto/nacl/box"
)

// The flags inside a MESSAGE's box. The second is not in the RFC: it is how libzmq carries the
// commands of ZMTP 3.1, such as SUBSCRIBE and PING.
const (
	boxedMore    = 1
	boxedCommand = 2
)

const (
	// largestFrame keeps every size within an int of 32 bits.
	largestFrame = 1 << 29
	maxMetadata  = 8 << 10
)

// Every command starts with its name, which starts with its length.
const (
	helloName    = "\x05HELLO"
	welcomeName  = "\x07WELCOME"
	initiateName = "\x08INITIATE"
	readyName    = "\x05READY"
	messageName  = "\x07MESSAGE"
	errorName    = "\x05ERROR"
)

const (
	keySize        = 32
	shortNonceSize = 8
	longNonceSize  = 16

	version       = "\x01\x00"
	paddingSize   = 72 // makes HELLO longer than WELCOME, so that a server amplifies nothing
	signatureSize = 64

	// tokenSize is that of a cookie and of a vouch, which both box two keys under a long nonce.
	tokenSize       = longNonceSize + box.Overhead + 2*keySize
	countedOverhead = shortNonceSize + box.Overhead

	helloSize       = len(helloName) + len(version) + paddingSize + keySize + countedOverhead + signatureSize
	welcomeSize     = len(welcomeName) + longNonceSize + box.Overhead + keySize + tokenSize
	minInitiateSize = len(initiateName) + tokenSize + countedOverhead + keySize + tokenSize
	minReadySize    = len(readyName) + countedOverhead
	// Overhead is how much longer the body of a frame is on the wire.
	Overhead = len(messageName) + countedOverhead + 1
)

func headerLength(size int) int {
	if size < 256 {
		return framing.ShortHeader
	}
	return framing.LongHeader
}

func writeCommand(w io.Writer, command []byte) error {
	_, err := w.Write(append(framing.AppendFlags(nil, framing.FlagCommand, len(command)), command...))
	return err
}

// readCommand reads one command of the handshake, and not a byte more. It returns what follows the
// name. Least and most bound the command's size with its name.
func readCommand(r io.Reader, name string, least, most int) ([]byte, error) {
	var start [framing.LongHeader]byte
	_, err := io.ReadFull(r, start[:framing.ShortHeader])
	if err == nil && start[0]&framing.FlagLong != 0 {
		_, err = io.ReadFull(r, start[framing.ShortHeader:])
	}
	if err != nil {
		return nil, err
	}
	h, _ := framing.ParseHeader(start[:]) // There is room for either form.
	// Any short command may be an ERROR, whose reason is worth reading.
	if h.Flags != framing.FlagCommand || h.Size > uint64(max(most, len(errorName)+256)) {
		return nil, fmt.Errorf("%w: a frame of %d bytes with flags %#02x in place of %s", ErrInvalid, h.Size, h.Flags, name[1:])
	}
	command, err := io.ReadAll(io.LimitReader(r, int64(h.Size)))
	switch {
	case err != nil:
		return nil, err
	case len(command) < int(h.Size):
		return nil, io.ErrUnexpectedEOF
	case bytes.HasPrefix(command, []byte(errorName)) && len(command) > len(errorName):
		return nil, fmt.Errorf("the peer refused the connection: %q", command[len(errorName)+1:])
	case !bytes.HasPrefix(command, []byte(name)):
		return nil, fmt.Errorf("%w: another command in place of %s", ErrInvalid, name[1:])
	case len(command) < least || len(command) > most:
		return nil, fmt.Errorf("%w: %s cannot have %d bytes", ErrInvalid, name[1:], len(command))
	}
	return command[len(name):], nil
}
