package monitor

import (
	"fmt"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/monitor/internal/balance"
)

// maxNamedMoves is how many moves of one decision get an event each. More are summed up.
const maxNamedMoves = 8

// decide takes this second's sample of the load, moves publishers, and asks for a scaling step or withdraws the request.
func (m *machine) decide(hosts int, now time.Time) {
	queue := &m.table.queue
	if queue.Rules == nil && len(queue.Exchanges) < 2 {
		m.config.RequestScaling(nil)
		return
	}
	sample := balance.Sample{At: now.Sub(m.started), Exchanges: m.table.unsealedLoads(now), Limits: limitsOf(queue.Rules, hosts)}
	var decision balance.Decision
	decision, m.memory = balance.Decide(m.memory, sample)
	m.move(decision.Moves, now)
	if decision.AtMaximum {
		m.recordAtMaximum(decision.Reason, sample.Limits.Max)
	}
	var request *cluster.ScaleRequest
	if retiree := m.table.exchange(decision.Retire); retiree.ID != 0 || decision.ScaleOut {
		request = &cluster.ScaleRequest{Queue: queue.Name, Revision: queue.Revision, Retire: retiree.ID, Reason: decision.Reason}
	}
	m.config.RequestScaling(request)
}

func (m *machine) recordAtMaximum(reason string, most int) {
	queue := &m.table.queue
	cause := fmt.Sprintf("its rules have a maximum of %d; raise that", most)
	if queue.Rules.Max == 0 {
		cause = fmt.Sprintf("it is at the default maximum of %d; add a host, or give its rules a higher maximum", most)
	}
	m.config.Record(cluster.ScaleBlocked(m.config.Clock.Now(), queue.Name, reason, cause))
}

func limitsOf(rules *bsonproto.Rules, hosts int) *balance.Limits {
	if rules == nil {
		return nil
	}
	limits := new(balance.Limits)
	limits.Min, limits.Max = rules.Bounds(bsonproto.DefaultMaxExchanges(hosts))
	limits.AfterScaleOut, limits.BeforeScaleIn = rules.Cooldowns()
	if r := rules.Host; r != nil {
		limits.CPU, limits.RAM = float64(r.CPU), float64(r.RAM)
	}
	if r := rules.Exchange; r != nil {
		limits.Rate = float64(r.BytesPerMinute) / 60
	}
	if r := rules.Queue; r != nil {
		limits.Publishers, limits.MeanRate = r.Producers, float64(r.BytesPerMinute)/60
	}
	return limits
}

// move tells each publisher where to go. From now on the publisher counts toward that Exchange.
func (m *machine) move(moves []balance.Move, now time.Time) {
	for _, move := range moves {
		s, isGo := m.publishers[move.Publisher]
		m.table.set(move.Publisher, assignment{epoch: move.To, plain: !isGo, moved: true, at: now})
		if isGo {
			send(s, bsonproto.Marshal(wire.Notice{Assigned: move.To}))
		} else {
			m.announceMove(move.Publisher, move.To)
		}
	}
	m.recordMoves(moves)
}

// recordMoves gives each move an event or, if there are many, each Exchange that publishers leave.
func (m *machine) recordMoves(moves []balance.Move) {
	record := func(publishers int, format string, args ...any) {
		text := fmt.Sprintf(format, args...)
		m.config.Record(bsonproto.Event{Time: m.config.Clock.Now(), Kind: bsonproto.EventMove, Queue: m.table.queue.Name, Publishers: publishers, Text: text})
	}
	counts := map[int64]int{}
	for _, move := range moves {
		counts[move.From]++
	}
	for _, move := range moves {
		from, to := m.table.exchange(move.From), m.table.exchange(move.To)
		if len(moves) <= maxNamedMoves {
			record(1, "moved publisher %.64q from Exchange %d to Exchange %d: %s", move.Publisher, from.ID, to.ID, move.Reason)
		} else if n := counts[move.From]; n > 0 {
			delete(counts, move.From)
			record(n, "moved %d of the publishers off Exchange %d: %s", n, from.ID, move.Reason)
		}
	}
}
