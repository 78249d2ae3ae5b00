package monitor

import (
	"cmp"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/monitor/internal/balance"
)

// repeatGoneFor is how long after a change the Monitor repeats which Exchanges have gone, for plain publishers that missed it.
const repeatGoneFor = time.Minute

// session is a Go client's connection. Send must not block.
type session interface{ Send(frames ...[]byte) error }

// machine is the Monitor's state machine. It takes no lock and never waits, and each input comes with its time.
// Its outputs are the sessions, the plain clients' two broadcasts, and the functions in config.
type machine struct {
	config                                Config
	toPlainPublishers, toPlainSubscribers func(frames ...[]byte)

	table      *table
	memory     balance.Memory
	keyMemory  balance.KeyMemory
	publishers map[string]session // by ID
	// subscribers has, for each session, the queue's last epoch when its client first reached a Monitor.
	subscribers map[session]int64
	// started is when the Monitor started, and updatedAt when the queue last changed.
	started, updatedAt time.Time
}

func newMachine(config Config, toPlainPublishers, toPlainSubscribers func(...[]byte), now time.Time) *machine {
	return &machine{
		config: config, toPlainPublishers: toPlainPublishers, toPlainSubscribers: toPlainSubscribers,
		table:      &table{queue: config.Queue, reports: map[int64]cluster.Report{}, assignments: map[string]assignment{}, unresponsive: map[string]time.Time{}},
		publishers: map[string]session{}, subscribers: map[session]int64{}, started: now,
	}
}

func (m *machine) update(queue bsonproto.Queue, now time.Time) {
	m.table.update(queue)
	m.updatedAt = now
	m.notifyAll(wire.Notice{Queue: &queue})
	m.announceExchanges()
	m.announceGoneExchanges()
	m.reconcile(now)
}

func (m *machine) report(report cluster.Report, now time.Time) {
	m.table.record(report)
	m.reconcile(now)
}

// tick is called once a second. It repeats what clients may have missed, and balances and scales the queue.
func (m *machine) tick(now time.Time) {
	m.table.expire(now)
	hosts, current := m.config.Hosts()
	m.notifyAll(wire.Notice{Unsure: !current})
	m.announceExchanges()
	if now.Sub(m.updatedAt) < repeatGoneFor {
		m.announceGoneExchanges()
	}
	m.repeatMoves(now)
	m.reconcile(now)
	if m.isKeyed() {
		m.decideKeys(hosts, now)
	} else {
		m.decide(hosts, now)
	}
}

// needsTicks is false while there is nobody to tell anything, and nothing to decide. Plain clients have no sessions, so
// with plain ports some may always be listening.
func (m *machine) needsTicks() bool {
	queue := &m.table.queue
	return m.config.Ports != 0 || len(m.publishers)+len(m.subscribers) > 0 || queue.Rules != nil || len(queue.Exchanges) > 1
}

func (m *machine) isKeyed() bool { return m.table.queue.Keyed != nil }

// reconcile does what need not wait for a tick: it opens the Exchanges that are ready, assigns one to
// each Go publisher that has none, and moves the publishers off those that retire.
func (m *machine) reconcile(now time.Time) {
	if m.isKeyed() {
		return
	}
	m.openReady()
	for id := range m.publishers {
		if !m.table.isAssigned(id) {
			m.assign(id, now)
		}
	}
	if m.table.readyToEvacuate() {
		m.move(balance.Evacuate(m.table.currentLoads(now)), now)
	}
}

func (m *machine) openReady() {
	for _, x := range m.table.readyToOpen(m.subscribers) {
		m.config.Open(x)
	}
}

// join starts a Go client's session. A publisher keeps the Exchange that it already uses, if the queue has that.
func (m *machine) join(s session, hello wire.Hello, now time.Time) {
	send(s, bsonproto.Marshal(wire.Notice{Queue: &m.table.queue}))
	if hello.Service == wire.MonitorSubscriber {
		m.subscribers[s] = cmp.Or(hello.Epoch, m.table.queue.LastEpoch)
		m.openReady() // Its Exchange may have reported it already.
		return
	}
	m.publishers[hello.Client] = s
	switch {
	case m.isKeyed():
	case m.table.hasExchange(hello.Epoch):
		m.table.set(hello.Client, assignment{epoch: hello.Epoch})
	default:
		m.assign(hello.Client, now)
	}
}

// leave ends a session, which a newer one of the same publisher may have replaced already.
func (m *machine) leave(s session, id string) {
	delete(m.subscribers, s)
	if m.publishers[id] == s {
		delete(m.publishers, id)
		m.table.forget(id)
	}
}

// publisherUses accepts an Exchange that a publisher has chosen for itself. The choice is sent back,
// because the publisher would otherwise end up following an earlier assignment that was still on its way.
func (m *machine) publisherUses(s session, id string, epoch int64) {
	if m.publishers[id] == s && !m.isKeyed() && m.table.hasExchange(epoch) {
		m.table.set(id, assignment{epoch: epoch})
		send(s, bsonproto.Marshal(wire.Notice{Assigned: epoch}))
	}
}

func (m *machine) assign(id string, now time.Time) {
	if x, ok := m.table.assign(id, false, now); ok {
		send(m.publishers[id], bsonproto.Marshal(wire.Notice{Assigned: x.Epoch}))
	}
}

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
	if x := m.table.exchange(to); x.Front != "" {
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
