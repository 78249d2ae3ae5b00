package client

import (
	"cmp"
	"context"
	"errors"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// awaitLeader connects to the leader of a durable Exchange. It waits for one to be elected if need be, and
// fails with errExchangeRemoved if the Exchange goes meanwhile.
func awaitLeader(ctx context.Context, t *tracker, x Exchange, hello wire.Hello) (*leaderFrames, error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	connector, retry := t.kind.newConnector(t), t.kind.reconnect
	var lastErr error
	for {
		c, err := connector.connect(ctx, x, hello)
		if lastErr == nil || ctx.Err() == nil { // An attempt that was cut short does not know the cause.
			lastErr = err
		}
		switch {
		case err == nil:
			return newLeaderFrames(connector, c), nil
		case isFinal(err):
			return nil, queueError(t.name, err)
		case !retry.Wait(ctx):
			return nil, openingError(t.name, context.Cause(ctx), lastErr)
		}
		t.refresh(ctx)
		view := t.view()
		var listed bool
		if x, listed = view.exchange(x.Epoch); !listed {
			return nil, cmp.Or(view.ended, queueError(t.name, errExchangeRemoved))
		}
	}
}

// askLeader calls read with a connection from [awaitLeader], and then closes that.
func (t *tracker) askLeader(ctx context.Context, x Exchange, hello wire.Hello, read func(*leaderFrames) error) error {
	return t.client.whileOpen(ctx, func(ctx context.Context) error {
		frames, err := awaitLeader(ctx, t, x, hello)
		if err != nil {
			return err
		}
		return frames.conn.serve(ctx, func() error { return read(frames) })
	})
}

// resolve returns from with the ends that it may need, or says why the queue cannot be read from there.
func (t *tracker) resolve(ctx context.Context, from origin) (_ origin, err error) {
	queue := t.view().queue
	if from.latest > 0 && from.ends.queue == "" && queue.Storage != nil {
		if from.ends, _, err = t.locate(ctx, origin{}); err != nil {
			return from, err
		}
	}
	return from, queueError(t.name, from.check(queue))
}

// locate asks the leaders of a durable queue where from is. trimmed says that retention has passed the
// time or position that from names.
func (t *tracker) locate(ctx context.Context, from origin) (_ Position, trimmed bool, err error) {
	queue := t.view().queue
	if from, err = t.resolve(ctx, from); err != nil {
		return Position{}, false, err
	}
	if from.needsCut(queue) {
		return t.locateCut(ctx, from)
	}
	found := newPosition(queue)
	for _, x := range queue.Exchanges {
		hello := wire.Hello{Service: wire.Subscribe} // It has no prefixes, so no messages are sent.
		from.fill(&hello, x.Epoch)
		err := t.askLeader(ctx, x, hello, func(frames *leaderFrames) error {
			welcome := frames.conn.welcome
			found.offsets[x.Epoch], found.histories[x.Epoch] = welcome.Offset, welcome.History
			trimmed = trimmed || welcome.Trimmed || from.resumes() && hello.From == wire.FromOffset && welcome.Offset > hello.Offset
			return nil
		})
		if err != nil && !errors.Is(err, errExchangeRemoved) {
			return Position{}, false, err
		}
	}
	if from.resumes() { // The leaders have accepted it. It stays as it is, so that what it has missed is a gap.
		return from.saved.compact(), trimmed || from.saved.missesRemoved(t.view()), nil
	}
	return found.compact(), trimmed, nil
}
