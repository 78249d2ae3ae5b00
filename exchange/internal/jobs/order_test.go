package jobs

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	orderedJobs = 120
	ackMicros   = 1_000_000
)

// orderedModel is a model of an ordered group, with workers that keep to the protocol, and notice any job out of turn.
type orderedModel struct {
	model
	rand *rand.Rand
	// keyOf has the key of each offset that is published, and closedFrom the offset from which MayRun refuses a key.
	keyOf      []keyspace.Hash
	closedFrom map[keyspace.Hash]int64
	workers    [3]modelWorker
	// settled has the jobs that may have ended, and mayRepeat those that an operator has asked for again.
	settled, mayRepeat map[int64]bool
	// newest is the last job that each key has begun.
	newest map[keyspace.Hash]int64
}

type modelWorker struct {
	id int64
	// conn is nil between connections.
	conn    *Worker
	running []modelRun
	// answers are kept until they are recorded. The present connection has had so many.
	answers []wire.NackFrame
	sent    int
}

type modelRun struct {
	offset, attempt, leaseEnd int64
	// isRewound says that the job must run again, whatever becomes of this attempt.
	isRewound bool
}

// acked stands for an ack among a worker's answers.
const acked wire.NackKind = 99

func (m *orderedModel) end() int64 { return int64(len(m.keyOf)) - 1 }

func (m *orderedModel) mayRun(key keyspace.Hash, offset int64) bool {
	return m.closedFrom[key] == 0 || offset < m.closedFrom[key]
}

func (m *orderedModel) connect(w *modelWorker) {
	var recorded int64
	w.id = cmp.Or(w.id, m.rand.Int64())
	conn := &Worker{ID: w.id, Free: m.rand.Int64N(3), Offer: func(wire.OfferFrame) {}}
	conn.Recorded = func(answers int64) {
		n := int(answers - recorded)
		w.answers, w.sent, recorded = w.answers[n:], w.sent-n, answers
	}
	w.conn, w.sent = conn, 0
	m.s.Join(conn)
	m.extend(w)
	m.s.Claimed(conn)
}

func (m *orderedModel) answer(w *modelWorker) {
	for _, a := range w.answers[w.sent:] {
		if a.Kind == acked {
			if out := m.s.attempts[a.Offset]; out == nil || out.staged != 0 { // A late ack counts even if a rewind lies between.
				m.settled[a.Offset] = true
			}
			m.s.AckAttempt(w.conn, a.Offset, a.Attempt, nil)
		} else {
			m.s.Nack(w.conn, a, m.now)
		}
		w.sent, w.conn.Answers = w.sent+1, w.conn.Answers+1
	}
}

func (m *orderedModel) extend(w *modelWorker) {
	m.answer(w)
	for i, run := range w.running {
		if !m.s.Extend(w.conn, run.offset, m.now) {
			m.Fatalf("job %d was taken from its worker within its lease", run.offset)
		}
		w.running[i].leaseEnd = m.now + ackMicros
	}
}

func (m *orderedModel) message(stamp Stamp, body []byte) Message {
	if !bytes.Equal(body, bodyOf(stamp.Offset)) || stamp.Time != 10*stamp.Offset {
		m.Fatalf("job %v has the message %v", stamp, body)
	}
	return Message{Stamp: stamp, Key: m.keyOf[stamp.Offset], Bytes: body}
}

// readRun gives a run up to so many messages, as a dispatcher would.
func (m *orderedModel) readRun(run *Run, each int) {
	listed, err := run.Jobs(m.read(run.Kept, ListPart))
	if err != nil {
		m.Fatalf("%+v: %v", run.Kept, err)
	}
	for i, job := range listed {
		if i == each {
			run.Next = job.Stamp
			break
		}
		var body []byte
		if run.Parts[CopyPart].Size > 0 {
			copied := m.read(run.Kept, CopyPart)
			body = copied[len(copied)-len(listed)+i:][:1]
		} else {
			body = m.read(Kept{Offset: job.Offset}, CopyPart)
		}
		if m.keyOf[job.Offset] != run.Key {
			m.Fatalf("job %d is in a run of another key", job.Offset)
		}
		run.Messages = append(run.Messages, m.message(job.Stamp, body))
	}
}

// feed does a dispatcher's reading. Meanwhile is called between reading runs and loading them.
func (m *orderedModel) feed(meanwhile func()) {
	s := m.s
	for s.Scanned < m.end() {
		s.Scanned++
		s.Add(m.message(Stamp{s.Scanned, 10 * s.Scanned}, m.read(Kept{Offset: s.Scanned}, CopyPart)), m.now)
	}
	for _, job := range s.Due(m.now, orderedJobs) {
		s.Load([]Message{m.message(Stamp{job.Offset, job.Time}, m.read(job, CopyPart))}, job.Offset, m.now)
	}
	s.MakeOffers(m.now)
	if !s.WantsRuns() {
		return
	}
	runs, _ := s.RunsToLoad(orderedJobs)
	for i := range runs {
		m.readRun(&runs[i], 1+m.rand.IntN(3))
	}
	meanwhile()
	s.LoadRuns(runs, m.now)
}

func (m *orderedModel) take(w *modelWorker) {
	m.s.Assign(w.conn, 1+m.rand.Int64N(3), m.now, func(job Message, attempt int64) {
		m.message(job.Stamp, job.Bytes)
		for _, other := range m.workers {
			if i := slices.IndexFunc(other.running, func(r modelRun) bool { return m.keyOf[r.offset] == job.Key }); i >= 0 {
				m.Fatalf("job %d starts beside job %d", job.Offset, other.running[i].offset)
			}
		}
		for offset := int64(1); offset < job.Offset; offset++ {
			if m.keyOf[offset] == job.Key && !m.settled[offset] {
				m.Fatalf("job %d starts before job %d has ended", job.Offset, offset)
			}
		}
		if job.Offset < m.newest[job.Key] && !m.mayRepeat[job.Offset] || !m.mayRun(job.Key, job.Offset) {
			m.Fatalf("job %d starts after job %d, or without leave", job.Offset, m.newest[job.Key])
		}
		m.newest[job.Key] = max(m.newest[job.Key], job.Offset)
		w.running = append(w.running, modelRun{offset: job.Offset, attempt: attempt, leaseEnd: m.now + ackMicros})
	})
}

func (m *orderedModel) finish(w *modelWorker, kind wire.NackKind) {
	if len(w.running) == 0 {
		return
	}
	run := w.running[0]
	w.running = w.running[1:]
	w.answers = append(w.answers, wire.NackFrame{Offset: run.offset, Attempt: run.attempt, Kind: kind, Reason: errorOf(run.offset)})
	if !run.isRewound && (kind == acked || kind == wire.Fatal && !m.config.Group.HoldOnDead) {
		m.settled[run.offset] = true
	}
}

func (m *orderedModel) wait(micros int64) {
	m.now += micros
	for i := range m.workers {
		w := &m.workers[i]
		w.running = slices.DeleteFunc(w.running, func(r modelRun) bool { return r.leaseEnd <= m.now })
	}
	m.s.Expire(m.now)
}

func (m *orderedModel) changeLeader() {
	m.s, m.round, m.isOpen = m.successor(), nil, false
	for i := range m.workers {
		m.workers[i].conn = nil
	}
}

// crash keeps at least so many updates of a round.
func (m *orderedModel) crash(least int) {
	m.begin()
	if len(m.round) > 0 && m.round[0].IsRoster && least > 0 {
		least++
	}
	for _, u := range m.round[:min(least+m.rand.IntN(len(m.round)+1), len(m.round))] {
		m.apply(u)
	}
	m.changeLeader()
}

func (m *orderedModel) cutAt(offset int64) {
	for _, run := range m.s.RunsAcross(offset, orderedJobs) {
		m.readRun(&run, orderedJobs)
		m.s.ReplaceRun(run, offset, false)
	}
	m.commit()
	m.commit()
}

// quiet has all answers recorded. An answer from before an operator's change may otherwise count after it.
func (m *orderedModel) quiet() {
	for i := range m.workers {
		if w := &m.workers[i]; w.conn == nil {
			m.connect(w)
		} else {
			m.answer(w)
		}
	}
	m.commit()
	m.commit()
}

func (m *orderedModel) rewind() {
	m.quiet()
	to := m.trimmed + m.rand.Int64N(m.s.cursor()-m.trimmed+1)
	m.cutAt(to)
	m.s.Rewind(to)
	for offset := to + 1; offset <= m.end(); offset++ {
		m.settled[offset], m.mayRepeat[offset] = false, true
	}
	for _, w := range m.workers {
		for i := range w.running {
			w.running[i].isRewound = w.running[i].isRewound || w.running[i].offset > to
		}
	}
	if m.rand.IntN(3) == 0 {
		m.crash(1)
	} else {
		m.commit()
	}
}

func (m *orderedModel) purge() {
	upTo := m.rand.Int64N(m.end() + 1)
	m.cutAt(upTo)
	m.s.PurgeUpTo(upTo)
	for offset := range upTo + 1 {
		m.settled[offset] = true
	}
}

func (m *orderedModel) upkeep() {
	upkeep := Upkeep{CopyUpTo: m.rand.Int64N(m.end() + 1), CarryBefore: m.rand.Int64N(int64(len(m.entries)))}
	var later []func()
	s := m.s
	for _, job := range s.ToCarry(upkeep, 0, orderedJobs) {
		if job.Status == Parked {
			run := Run{Kept: job}
			m.readRun(&run, orderedJobs)
			later = append(later, func() { s.ReplaceRun(run, never, true) })
			continue
		}
		for part := range job.Parts {
			if upkeep.Wants(job, part) {
				carried := slices.Clone(m.read(job, part))
				later = append(later, func() { s.Carry(job, part, carried) })
			}
		}
	}
	for range m.rand.IntN(4) { // The scheduler goes on while a dispatcher reads.
		m.step()
	}
	for _, carry := range later {
		carry()
	}
	if m.rand.IntN(2) == 0 {
		m.s.Rewrite(int64(len(m.entries)))
	}
}

// left counts the jobs that are not done.
func (m *orderedModel) left(s *Scheduler) int64 {
	stats, _ := s.Stats(m.end())
	return stats.Waiting + stats.InFlight + stats.Dead
}

func (m *orderedModel) step() {
	w := &m.workers[m.rand.IntN(len(m.workers))]
	switch n := m.rand.IntN(200); {
	case n < 20 && m.end() < orderedJobs:
		for range 1 + m.rand.IntN(3) {
			m.keyOf = append(m.keyOf, keyspace.Hash(m.rand.IntN(1+m.rand.IntN(5))))
		}
	case n < 45:
		m.feed(m.step)
	case n < 70:
		m.commit()
	case n < 78:
		m.begin()
	case n < 100:
		m.finish(w, []wire.NackKind{acked, acked, acked, acked, wire.Failed, wire.NotStarted, wire.Fatal}[m.rand.IntN(7)])
	case n < 106:
		m.wait([]int64{ackMicros / 3, ackMicros / 3, ackMicros, 7 * ackMicros}[m.rand.IntN(4)])
	case n < 108:
		m.crash(0)
	case n < 109:
		m.s.Unload()
		m.commit()
		m.commit()
		before := m.left(m.s)
		m.changeLeader()
		if after := m.left(m.s); after != before {
			m.Fatalf("the leader had %d jobs, and the next has %d", before, after)
		}
	case n < 115:
		m.upkeep()
	case n < 117:
		m.s.Unload()
	case n < 119:
		m.closedFrom[keyspace.Hash(m.rand.IntN(5))] = m.rand.Int64N(m.end() + 1)
		m.s.Recheck(m.now)
	case n < 122:
		clear(m.closedFrom)
		m.s.Recheck(m.now)
	case n < 128:
		m.steerDead(n%2 == 0)
	case n == 128:
		m.rewind()
	case n == 129 && m.rand.IntN(3) == 0:
		m.purge()
	case w.conn == nil:
		m.connect(w)
	case n < 133:
		w.conn.HungUp = n%2 == 0
		m.s.Leave(w.conn, m.now)
		w.conn = nil
	case n < 140:
		m.extend(w)
	case n < 170:
		m.answer(w)
	default:
		m.take(w)
	}
}

func (m *orderedModel) steerDead(retry bool) {
	for _, offset := range slices.Collect(m.s.AllDead()) {
		if retry {
			m.mayRepeat[offset] = true
			m.s.RetryDead(slices.Values([]int64{offset}), m.now)
		} else {
			m.settled[offset] = true
			m.s.PurgeDead(slices.Values([]int64{offset}))
		}
	}
}

// check deletes what the log may, and holds the leader's word on unfinished jobs against what a next leader would know.
func (m *orderedModel) check() {
	m.trimmed = max(m.trimmed, min(m.state.Passed(), m.state.CopiedUpTo(), m.s.cursor()))
	scanned, heads := m.s.Unfinished(never)
	told := map[keyspace.Hash]int64{}
	for key, offset := range heads {
		if before, ok := told[key]; !ok || offset < before {
			told[key] = offset
		}
	}
	_, heads = m.successor().Unfinished(scanned)
	for key, offset := range heads {
		if first, ok := told[key]; (!ok || offset < first) && !m.mayRepeat[offset] {
			m.Fatalf("job %d is unfinished, and the leader tells %v up to %d", offset, told, scanned)
		}
	}
}

// drain lets all jobs succeed, and checks that none is lost, and nothing is left.
func (m *orderedModel) drain() {
	clear(m.closedFrom)
	m.s.Recheck(m.now)
	for rounds := 0; m.left(m.s) > 0; rounds++ {
		if rounds == 10*orderedJobs {
			m.Fatalf("%d jobs are stuck", m.left(m.s))
		}
		m.quiet()
		m.steerDead(true)
		m.wait(ackMicros / 2)
		m.feed(func() {})
		m.commit()
		for i := range m.workers {
			w := &m.workers[i]
			for m.take(w); len(w.running) > 0; {
				m.finish(w, acked)
			}
		}
	}
	m.s.Unload()
	m.quiet()
	for offset := int64(1); offset <= m.end(); offset++ {
		if !m.settled[offset] {
			m.Fatalf("job %d is lost", offset)
		}
	}
	o := m.s.order
	left := fmt.Sprint(m.state.Jobs, m.state.Kept.Jobs, m.s.unsaved, o.turns, slices.Collect(maps.Keys(o.backlogs)), o.ended, o.held, o.cachedBytes)
	if left != "map[] 0 map[] map[] [] [] 0 0" {
		m.Fatalf("this is left: %s", left)
	}
}

// Whatever workers, operators and retention do, and wherever a leader crashes, each key's jobs run one at a time and
// in order, and none is lost.
func TestAnOrderedGroupKeepsEachKeysOrder(t *testing.T) {
	t.Parallel()
	seeds := uint64(40)
	if os.Getenv("ROQ_TEST_LONG") != "" {
		seeds = 3000
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := &orderedModel{
				model: model{TB: t, now: 1, entries: [][]byte{nil}, state: State{Jobs: map[int64]Job{}}},
				rand:  rand.New(rand.NewPCG(seed, 0)), keyOf: []keyspace.Hash{0},
				closedFrom: map[keyspace.Hash]int64{}, newest: map[keyspace.Hash]int64{}, settled: map[int64]bool{}, mayRepeat: map[int64]bool{},
			}
			m.config = Config{
				Group:   bsonproto.Group{Ordered: true, HoldOnDead: seed%2 == 0, MaxAttempts: 1000, AckTimeoutMillis: ackMicros / 1000, MinBackoffMillis: 1, MaxBackoffMillis: 500},
				MayKeep: true, MaxKept: orderedJobs, MayRun: m.mayRun,
			}
			m.changeLeader()
			for step := range 800 {
				m.step()
				if step%8 == 0 {
					m.check()
				}
			}
			m.drain()
		})
	}
}
