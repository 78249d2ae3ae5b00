package monitor

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/address"
)

const (
	// repeatLosses is how long plain publishers that missed the loss of an Exchange keep hearing of it.
	repeatLosses = time.Minute
	// assignWait holds a publisher's request through a warm-up, sooner than make it ask again.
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
	askAgain := func(error) []byte { return nil }
	m.ports, err = m.config.Server.ListenAll(map[string]server.Service{
		at(cluster.AssignPort):           needing(auth.Publish|auth.Subscribe, m.config.Server.Answering("Monitor", m.answer, askAgain, nil)),
		at(cluster.PublisherNoticePort):  needing(auth.Publish, m.publisherNotices.Service("Monitor's publisher notices")),
		at(cluster.SubscriberNoticePort): needing(auth.Subscribe, m.subscriberNotices.Service("Monitor's subscriber notices")),
	})
	m.ports.Start()
	return err
}

// answer serves the text requests of plain clients. The only refusal that they know is an empty
// reply: they would take any other text for an address.
func (m *Monitor) answer(ctx context.Context, request []byte) []byte {
	code, id, _ := strings.Cut(string(request), ",")
	need := auth.Publish
	if code == "1" {
		need = auth.Subscribe
	}
	if err := server.CallerOf(ctx).Check(need, m.config.Queue.Name); err != nil {
		m.config.Log.Warn("refused a request to the Monitor", "cause", err)
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case code == "1":
		return []byte(strings.Join(m.backAddresses(), ","))
	case (code == "2" || code == "3") && id != "" && len(id) <= maxPublisherID:
		return []byte(m.assignPlain(ctx, id))
	}
	m.config.Log.Warn("refused a request to the Monitor", "cause", `want "1,Hello", "2,ID" or "3,ID"`,
		"request", string(request[:min(len(request), 64)]))
	return nil
}

func (m *Monitor) assignPlain(ctx context.Context, id string) (front string) {
	ctx, cancel := context.WithTimeout(ctx, assignWait)
	defer cancel()
	var x bsonproto.Exchange
	_ = m.changed.Until(ctx, &m.mu, func() (ok bool) { // on a timeout, the empty reply says "ask again"
		x, ok = m.roster.assign(id, true, time.Now())
		return ok
	})
	return x.Front
}

func (m *Monitor) backAddresses() []string {
	var backs []string
	for _, x := range m.roster.queue.Exchanges {
		if x.Back != "" {
			backs = append(backs, x.Back)
		}
	}
	return backs
}

// announceExchanges names every Exchange to the plain subscribers, who ignore those that they have.
func (m *Monitor) announceExchanges() {
	for _, back := range m.backAddresses() {
		m.subscriberNotices.Publish([]byte("1," + back))
	}
}

// announceLosses names the Exchanges that have gone. Publishers that use another ignore that.
func (m *Monitor) announceLosses() {
	queue := &m.roster.queue
	for _, front := range queue.GoneFronts {
		if !slices.ContainsFunc(queue.Exchanges, func(x bsonproto.Exchange) bool { return x.Front == front }) {
			m.publisherNotices.Publish([]byte("2," + front))
		}
	}
}

func (m *Monitor) announceMove(id string, to int64) {
	if x, ok := m.roster.exchange(to); ok && x.Front != "" {
		m.publisherNotices.Publish([]byte("1," + id + "," + x.Front))
	}
}

// repeatMoves is for plain publishers that were not listening yet. It spares those that have left,
// whom a repeat would make leave the very Exchange that they were sent to.
func (m *Monitor) repeatMoves() {
	for epoch, report := range m.roster.reports {
		for _, seen := range report.Stats.BusiestPublishers {
			if p := m.roster.placements[seen.ID]; p.plain && p.moved && p.epoch != epoch && time.Since(p.at) > cluster.SampleInterval {
				m.announceMove(seen.ID, p.epoch)
			}
		}
	}
}
