package wire

import (
	"errors"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// The connections of an export and an import carry blocks, each as a [Frame] of the block's kind. A leader sends its
// cut, and then the blocks of that. An importer sends blocks, each of which the host answers with a reply.

// These kinds of block exist only on a connection.
const (
	BlockCut   export.Kind = 'C' // an export.Cut, in BSON
	BlockReply export.Kind = 'R' // a bsonproto.Reply; a failure is the last block
	BlockPing  export.Kind = 'P' // nothing: an importer is still there
)

const (
	// MaxEntryOverhead is more than an entry of a log takes beside the largest payload in it.
	MaxEntryOverhead = 2 << 20
	// BlockTimeout is how long a client waits for a host that sends no byte.
	BlockTimeout = 30 * time.Second
)

// BlockLimit returns the size of the largest frame that carries a block, given that of the largest payload.
func BlockLimit(payload int) int { return max(payload+MaxEntryOverhead, export.MaxManifest) + Overhead }

// WriteBlock queues a block on a connection.
func WriteBlock(c *zmtp.Conn, b export.Block) error {
	return Frame{Kind: Kind(b.Kind), Body: b.Body}.Write(c)
}

// WriteReply queues a reply, which is a success if err is nil.
func WriteReply(c *zmtp.Conn, err error) error {
	var reply bsonproto.Reply
	if failure, ok := errors.AsType[*bsonproto.Failure](err); ok {
		reply = failure.Reply()
	} else if err != nil {
		reply = bsonproto.Failf(bsonproto.ReasonUnavailable, "%v", err).Reply()
	}
	return WriteBlock(c, export.Block{Kind: BlockReply, Body: bsonproto.Marshal(reply)})
}

// ReadBlock returns the next block, whose body is valid until the connection is read again. A reply that is a failure
// becomes the error.
func ReadBlock(c *zmtp.Conn, limit int) (export.Block, error) {
	f, err := ReadFrame(c, limit)
	b := export.Block{Kind: export.Kind(f.Kind), Body: f.Body}
	if err != nil || b.Kind != BlockReply {
		return b, err
	}
	var reply bsonproto.Reply
	if err := bsonproto.Unmarshal(b.Body, &reply); err != nil {
		return b, err
	}
	return b, reply.Err()
}
