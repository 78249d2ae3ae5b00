package client

import (
	"context"
	"time"

	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// queueKind is all that the client does differently for a [transientQueue] and a [durableQueue].
type queueKind struct {
	// newConnector returns a connector for one of the tracked queue's Exchanges.
	newConnector func(*tracker) connector
	// newReader returns the reader for a subscriber that begins at from.
	newReader func(m *merger, from origin) exchangeReader
	// readable returns the Exchange of an epoch, if the view has it with messages that can still be read.
	readable func(view *queueView, epoch int64) (Exchange, bool)
	// reconnect spaces out the attempts to reach an Exchange. Each user takes a copy.
	reconnect backoff.Backoff

	// batchSize is the size at which a publisher's batch is full. An idle publisher sends at once, so batches grow only
	// while the connection is busy.
	batchSize int
	// window bounds the unconfirmed bytes on a publisher's connection.
	window int
	// resendToSameExchange keeps a batch with the Exchange that it was written to, since that may have
	// stored it, and no other could recognise it as a duplicate.
	resendToSameExchange bool
	// rememberedFor is how long an Exchange is sure to remember a publisher whose batch it has taken.
	rememberedFor time.Duration
	// emptyConfirmIsProgress restarts the timeouts at a confirm that covers no new message.
	emptyConfirmIsProgress bool
}

func kindOf(queue Queue) *queueKind {
	if queue.Storage != nil {
		return &durableQueue
	}
	return &transientQueue
}

// connector opens one connection after another to one Exchange. It is not safe for concurrent use.
type connector interface {
	connect(ctx context.Context, x Exchange, hello wire.Hello) (*connection, error)
	// readFrame returns the connection's next frame, whose body is valid until the next call.
	readFrame(c *connection, limit int) (wire.Frame, error)
}

// exchangeReader is the part of a subscriber that reads Exchanges, and turns their frames into deliveries.
type exchangeReader interface {
	// startStreams starts a stream for each Exchange of view that is newer than the merger's
	// lastEpoch. The caller holds the merger's lock.
	startStreams(ctx context.Context, view queueView)
	// ready reports whether Subscribe may return. The caller holds the merger's lock.
	ready() bool
	// connect opens the stream's next connection.
	connect(s *readStream) (*connection, error)
	// receive delivers what arrives on c. It returns nil at the end of the Exchange's stream.
	receive(ctx context.Context, s *readStream, c *connection) error
	// reportProgress is called every [wire.ProgressInterval].
	reportProgress()
}
