package monitor

import (
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// notifyAll sends a notice to every Go client.
func (m *machine) notifyAll(notice wire.Notice) {
	if len(m.publishers)+len(m.subscribers) == 0 {
		return
	}
	doc := bsonproto.Marshal(notice)
	for _, s := range m.publishers {
		send(s, doc)
	}
	for s := range m.subscribers {
		send(s, doc)
	}
}

func send(s session, notice []byte) {
	_ = s.Send(notice) // A failure also ends the session, and the client gets the current state when it reconnects.
}

// backAddresses returns the addresses at which plain subscribers reach the Exchanges.
func (m *machine) backAddresses() []string {
	var backs []string
	for _, x := range m.table.queue.Exchanges {
		if x.Back != "" {
			backs = append(backs, x.Back)
		}
	}
	return backs
}

// announceExchanges names every Exchange to the plain subscribers, who ignore those that they have.
func (m *machine) announceExchanges() {
	for _, back := range m.backAddresses() {
		m.toPlainSubscribers([]byte("1," + back))
	}
}

// announceGoneExchanges names the Exchanges that have gone to the plain publishers. Those that use another
// Exchange ignore it.
func (m *machine) announceGoneExchanges() {
	queue := &m.table.queue
	for _, front := range queue.GoneFronts {
		if !slices.ContainsFunc(queue.Exchanges, func(x bsonproto.Exchange) bool { return x.Front == front }) {
			m.toPlainPublishers([]byte("2," + front))
		}
	}
}

func (m *machine) announceMove(id string, to int64) {
	if x, ok := m.table.exchange(to); ok && x.Front != "" {
		m.toPlainPublishers([]byte("1," + id + "," + x.Front))
	}
}

// repeatMoves repeats each move whose plain publisher is still at its old Exchange, and may not have been
// listening. A publisher that has moved gets no repeat, which would make it leave its new Exchange.
func (m *machine) repeatMoves(now time.Time) {
	for epoch, report := range m.table.reports {
		for _, seen := range report.Stats.BusiestPublishers {
			if a := m.table.assignments[seen.ID]; a.plain && a.moved && a.epoch != epoch && now.Sub(a.at) > cluster.SampleInterval {
				m.announceMove(seen.ID, a.epoch)
			}
		}
	}
}
