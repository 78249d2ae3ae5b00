package exchange

import (
	"bytes"
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// publisherGrace is how long an Exchange goes on reading what plain publishers had already sent.
	publisherGrace = time.Second
	// drainRounds is how often publisherGrace is granted again while their messages still arrive.
	drainRounds = 5
)

// plainPorts are an Exchange's ports for stock ZeroMQ sockets.
type plainPorts struct {
	mu        sync.Mutex
	listeners server.Listeners
	// draining is entered when these listeners are about to close, and drained is set by drainPlain.
	draining stage
	drained  bool
	// hadPublisher says that a plain publisher has connected since the last drain.
	hadPublisher atomic.Bool
}

// Bind closes the plain ports, and opens the block that starts at ports, unless that is 0. A durable
// Exchange has them only on the replica that should lead.
func (x *Exchange) Bind(ports int) (err error) {
	x.drainPlain()
	x.plain.mu.Lock()
	defer x.plain.mu.Unlock()
	x.plain.listeners.Close()
	x.plain.listeners = nil
	if ports == 0 || x.stopping.reached() {
		return nil
	}
	draining := newStage(x.stopping)
	x.plain.draining, x.plain.drained = draining, false
	serveFront := func(ctx context.Context, c *zmtp.Conn) error { return x.servePlainPublisher(ctx, draining, c) }
	at := func(port int) string { return address.Join(x.config.Listen, ports+port) }
	queue := x.config.Queue
	leave := x.config.Server.Answering("Exchange leave", x.answerLeave, refuseLeave, refuseLeave(nil))
	leave.Need, leave.Queue = auth.Publish, queue
	x.plain.listeners, err = x.config.Server.ListenAll(map[string]server.Service{
		at(cluster.FrontPort): {Name: "Exchange front", Peers: zmtp.Publishers, Need: auth.Publish, Queue: queue, Serve: serveFront},
		at(cluster.BackPort):  {Name: "Exchange back", Peers: zmtp.Subscribers, Need: auth.Subscribe, Queue: queue, Serve: x.backend.servePlainSubscriber},
		at(cluster.LeavePort): leave,
	})
	x.plain.listeners.Start()
	return err
}

// StopAccepting frees the plain ports at once, and refuses new publishers. Run does the rest of a stop.
func (x *Exchange) StopAccepting() {
	x.plain.mu.Lock()
	defer x.plain.mu.Unlock()
	x.plain.listeners.StopAccepting()
	x.stopping.enter()
}

// drainPlain frees the plain ports, and takes what their publishers have already sent. Nobody would send
// that again, so it must come before anything that keeps the Exchange from taking messages.
func (x *Exchange) drainPlain() {
	ports := &x.plain
	ports.mu.Lock()
	defer ports.mu.Unlock()
	if len(ports.listeners) == 0 || ports.drained {
		return
	}
	ports.drained = true
	ports.listeners.StopAccepting()
	ports.draining.enter()
	for range drainRounds {
		if !x.clients.awaitPublishers(context.Background(), publisherGrace, true) {
			break
		}
	}
	if ports.hadPublisher.Swap(false) {
		x.backend.flushPlain()
	}
}

// answerLeave answers "7,ID", with which a plain publisher says that it is leaving.
func (x *Exchange) answerLeave(_ context.Context, request []byte) []byte {
	if name, ok := bytes.CutPrefix(request, []byte("7,")); ok && x.clients.markLeaving(string(name)) {
		return []byte(strconv.Itoa(bsonproto.ResultOK))
	}
	return refuseLeave(nil)
}

func refuseLeave(error) []byte { return []byte(strconv.Itoa(bsonproto.ResultFailure)) }
