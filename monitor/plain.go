package monitor

import (
	"context"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// assignWait is how long a publisher's request waits for an Exchange to open. It outlasts a warm-up.
	assignWait     = cluster.WarmUp + 250*time.Millisecond
	maxPublisherID = 512
)

func (m *Monitor) listen() (err error) {
	if m.config.Ports == 0 {
		return nil
	}
	at := func(port int) string { return address.Join(m.config.Listen, m.config.Ports+port) }
	needing := func(need auth.Need, service server.Service) server.Service {
		service.Need, service.Queue = need, m.config.Queue.Name
		return service
	}
	m.ports, err = m.config.Server.ListenAll(map[string]server.Service{
		at(cluster.AssignPort):           needing(auth.Publish|auth.Subscribe, server.Service{Name: "Monitor", Peers: zmtp.Requesters, Serve: m.serveRequests}),
		at(cluster.PublisherNoticePort):  needing(auth.Publish, m.publisherNotices.Service("Monitor's publisher notices")),
		at(cluster.SubscriberNoticePort): needing(auth.Subscribe, m.subscriberNotices.Service("Monitor's subscriber notices")),
	})
	m.ports.Start()
	return err
}

func (m *Monitor) serveRequests(ctx context.Context, c *zmtp.Conn) error {
	askAgain := func(error) []byte { return nil }
	return server.Answer(c, func(request []byte) []byte { return m.answer(ctx, server.Caller(c), request) }, askAgain)
}

// answer serves the text requests of plain clients. The only refusal that they know is an empty
// reply: they would take any other text for an address.
func (m *Monitor) answer(ctx context.Context, caller *auth.Caller, request []byte) []byte {
	code, id, _ := strings.Cut(string(request), ",")
	need := auth.Publish
	if code == "1" {
		need = auth.Subscribe
	}
	if err := caller.Check(need, m.config.Queue.Name); err != nil {
		m.config.Log.Warn("refused a request to the Monitor", "cause", err)
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case code == "1":
		return []byte(strings.Join(m.machine.backAddresses(), ","))
	case (code == "2" || code == "3") && id != "" && len(id) <= maxPublisherID:
		return []byte(m.assignPlain(ctx, id))
	}
	m.config.Log.Warn("refused a request to the Monitor", "cause", `want "1,Hello", "2,ID" or "3,ID"`,
		"request", string(request[:min(len(request), 64)]))
	return nil
}

// assignPlain returns the address of an Exchange for a plain publisher, or "". The caller holds m.mu.
func (m *Monitor) assignPlain(ctx context.Context, id string) (front string) {
	ctx, cancel := context.WithTimeout(ctx, assignWait)
	defer cancel()
	var x bsonproto.Exchange
	_ = m.changed.Until(ctx, &m.mu, func() (ok bool) { // After a timeout, the empty reply makes the publisher ask again.
		x, ok = m.machine.table.assign(id, true, time.Now())
		return ok
	})
	return x.Front
}
