package jobs

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const modelJobs = 10

// model is a leader's scheduler, and a log that deletes at once all that its State does not hold.
type model struct {
	rapid.TB
	config Config
	s      *Scheduler
	worker *Worker
	now    int64
	// round holds the updates in flight, if isOpen is set.
	round  []Update
	isOpen bool

	state State
	// entries has the encoded update at each index, and trimmed is the offset up to which messages are deleted.
	entries [][]byte
	trimmed int64
	// mayBeGone holds the jobs that were acked, purged or skipped at some time.
	mayBeGone map[int64]bool
}

func bodyOf(offset int64) []byte  { return []byte{byte(offset)} }
func errorOf(offset int64) []byte { return fmt.Append(nil, "error of ", offset) }

// read returns a part as a dispatcher would, and fails the test if retention could have deleted it.
func (m *model) read(job Kept, part int) []byte {
	switch p := job.Parts[part]; {
	case p.Entry != 0:
		if needed := m.state.FirstNeeded(); needed == 0 || p.Entry < needed {
			m.Fatalf("job %d needs entry %d, and the log holds from %d on", job.Offset, p.Entry, needed)
		}
		kept := m.update(p.Entry).Kept
		return kept[slices.IndexFunc(kept, func(k Kept) bool { return k.Offset == job.Offset })].Parts[part].Bytes
	case p.Size > 0 || part == ErrorPart:
		return p.Bytes
	case job.Offset <= m.trimmed:
		m.Fatalf("job %d has no copy, and its message is deleted", job.Offset)
	}
	return bodyOf(job.Offset)
}

func (m *model) update(index int64) Update {
	if m.entries[index] == nil {
		return Update{}
	}
	u, err := ParseUpdate(m.entries[index])
	if err != nil {
		m.Fatal(err)
	}
	return u
}

func (m *model) apply(u Update) (index int64) {
	index = int64(len(m.entries))
	if !u.Keeps {
		if u.IsRoster {
			m.state.Roster = u.Roster
		} else {
			m.state.Apply(u.Delta)
		}
		m.entries = append(m.entries, nil)
		return index
	}
	if !m.config.MayKeep {
		m.Fatal("an update keeps jobs below level 2")
	}
	m.entries = append(m.entries, u.Append(nil))
	delta, summary, err := ParseSummary(m.entries[index])
	if err != nil {
		m.Fatal(err)
	}
	m.state.Apply(delta)
	m.state.ApplySummary(summary, index)
	return index
}

func (m *model) begin() {
	if !m.isOpen {
		m.round, m.isOpen = m.s.BeginRound(m.now, m.now, true), true
	}
}

func (m *model) commit() {
	m.begin()
	var indexes []int64
	for _, u := range m.round {
		indexes = append(indexes, m.apply(u))
	}
	m.s.EndRound(m.round, indexes)
	m.round, m.isOpen = nil, false
}

func (m *model) successor() *Scheduler {
	s := NewScheduler(m.config)
	s.updateLimit = 2 * describedBytes
	for index := cmp.Or(m.state.Kept.ScanFrom, never); index < int64(len(m.entries)); index++ {
		s.Replay(m.update(index), index, m.now)
	}
	s.TakeOver(&State{Cursor: m.state.Cursor, Jobs: maps.Clone(m.state.Jobs), Kept: m.state.Kept, Roster: m.state.Roster}, false, m.now)
	return s
}

func (m *model) failOver() {
	m.s, m.round, m.isOpen, m.worker = m.successor(), nil, false, &Worker{Recorded: func(int64) {}}
	m.s.Join(m.worker)
}

func (m *model) load() {
	for offset := m.s.Scanned + 1; offset <= modelJobs; offset++ {
		if offset <= m.trimmed {
			m.Fatalf("the fresh job %d is deleted", offset)
		}
		m.s.Add(Message{Stamp: Stamp{Offset: offset}, Bytes: bodyOf(offset)}, m.now)
	}
	m.s.Scanned = modelJobs
	for _, job := range m.s.Due(m.now, modelJobs) {
		m.s.Load([]Message{{Stamp: Stamp{Offset: job.Offset}, Bytes: m.read(job, CopyPart), Dead: job.Status.IsDead()}}, job.Offset, m.now)
	}
}

// summarize describes the jobs that a scheduler has, by offset, and checks their parts.
func (m *model) summarize(s *Scheduler) map[int64]string {
	all := map[int64]string{}
	for _, a := range s.attempts {
		all[a.Offset] = fmt.Sprint(Running, a.recordedNumber())
	}
	for e := range s.kept.after(0, allPages) {
		if e.status == Gone {
			continue
		}
		job := s.describe(&e, m.now)
		all[e.offset] = fmt.Sprint(e.status, job.Attempts)
		if !bytes.Equal(m.read(job, CopyPart), bodyOf(e.offset)) || e.status.IsDead() && len(m.read(job, ErrorPart)) == 0 {
			m.Fatalf("job %d has lost its message or its error", e.offset)
		}
	}
	return all
}

func (m *model) dropAll(offsets ...int64) {
	for _, offset := range offsets {
		m.mayBeGone[offset] = true
	}
}

func (m *model) actions() map[string]func(*rapid.T) {
	offset := rapid.Int64Range(1, modelJobs)
	return map[string]func(*rapid.T){
		"take": func(t *rapid.T) {
			m.load()
			inFlight := maps.Clone(m.s.attempts)
			m.s.Assign(m.worker, offset.Draw(t, "slots"), m.now, func(job Message, attempt int64) {
				if inFlight[job.Offset] != nil || attempt > int64(m.config.Group.MaxAttempts) || !bytes.Equal(job.Bytes, bodyOf(job.Offset)) {
					t.Fatalf("attempt %d of job %d", attempt, job.Offset)
				}
			})
		},
		"take ahead": func(t *rapid.T) {
			m.load()
			inFlight := maps.Clone(m.s.attempts)
			m.s.AssignAhead(m.worker, offset.Draw(t, "jobs"), m.now, func(job Message) {
				if inFlight[job.Offset] != nil || m.s.attempts[job.Offset].number != 1 || !m.config.MayKeep {
					t.Fatalf("job %d went ahead", job.Offset)
				}
			})
		},
		"return": func(t *rapid.T) { m.s.Return(m.worker, slices.Values([]int64{offset.Draw(t, "offset")}), m.now) },
		"ack": func(t *rapid.T) {
			o := offset.Draw(t, "offset")
			m.mayBeGone[o] = m.mayBeGone[o] || m.summarize(m.s)[o] != ""
			m.s.Ack(o, nil)
		},
		"nack": func(t *rapid.T) {
			kind := wire.NackKind(rapid.IntRange(0, 2).Draw(t, "kind"))
			for o := offset.Draw(t, "offset"); o <= modelJobs; o += 2 {
				m.s.Nack(m.worker, wire.NackFrame{Offset: o, Attempt: rapid.Int64Range(0, 2).Draw(t, "attempt"), Kind: kind, Reason: errorOf(o)}, m.now)
			}
		},
		"extend": func(t *rapid.T) { m.s.Extend(m.worker, offset.Draw(t, "offset"), m.now) },
		"leave": func(*rapid.T) {
			m.s.Leave(m.worker, m.now)
			m.s.Unload()
			m.s.Join(m.worker)
		},
		"wait": func(*rapid.T) {
			m.now += 700_000
			m.s.Expire(m.now)
		},
		"retry": func(*rapid.T) { m.s.RetryDead(m.s.AllDead(), m.now) },
		"purge": func(t *rapid.T) {
			if o := offset.Draw(t, "offset"); m.s.PurgeDead(slices.Values([]int64{o})) == 1 {
				m.dropAll(o)
			}
		},
		"rewind": func(t *rapid.T) {
			to := max(min(offset.Draw(t, "offset")-1, m.s.cursor()), m.trimmed)
			if to >= m.s.cursor() { // The jobs that went ahead have never run, and so are skipped.
				m.dropAll(slices.Collect(maps.Keys(m.s.returned))...)
				for o, a := range m.s.attempts {
					m.mayBeGone[o] = m.mayBeGone[o] || a.ahead
				}
			}
			m.s.Rewind(to)
			if rapid.Bool().Draw(t, "take at once") {
				m.load()
				m.s.Assign(m.worker, modelJobs, m.now, func(Message, int64) {})
			}
			m.commit() // The store holds the messages until the rewind is recorded.
			m.commit()
		},
		"raise the level": func(*rapid.T) {
			m.config.MayKeep = true
			m.s.Configure(m.config.Group, true, m.now)
		},
		"upkeep": func(t *rapid.T) {
			if m.state.Kept.Jobs == 0 {
				return
			}
			upkeep := Upkeep{CopyUpTo: offset.Draw(t, "offset"), CarryBefore: rapid.Int64Range(0, int64(len(m.entries))).Draw(t, "index")}
			for _, job := range m.s.ToCarry(upkeep, 0, modelJobs) {
				for part := range job.Parts {
					if upkeep.Wants(job, part) {
						m.s.Carry(job, part, slices.Clone(m.read(job, part)))
					}
				}
			}
			if rapid.Bool().Draw(t, "rewrite") {
				m.s.Rewrite(int64(len(m.entries)))
			}
		},
		"begin":  func(*rapid.T) { m.begin() },
		"commit": func(*rapid.T) { m.commit() },
		"crash": func(t *rapid.T) {
			m.begin()
			for _, u := range m.round[:rapid.IntRange(0, len(m.round)).Draw(t, "updates that commit")] {
				m.apply(u)
			}
			m.failOver()
		},
		"hand over": func(t *rapid.T) {
			m.commit()
			m.commit()
			before, cursor := m.summarize(m.s), m.s.cursor()
			m.failOver()
			if after := m.summarize(m.s); !maps.Equal(before, after) || m.s.cursor() != cursor {
				t.Fatalf("the leader had %v up to %d, and the next has %v up to %d", before, cursor, after, m.s.cursor())
			}
		},
		"": func(t *rapid.T) {
			m.trimmed = max(m.trimmed, min(m.state.Passed(), m.state.CopiedUpTo()))
			m.summarize(m.s)
			if counted := m.s.kept.totals().count[Rewound]; m.s.rewound != counted {
				t.Fatalf("%d jobs are rewound, and it counts %d", counted, m.s.rewound)
			}
			next := m.summarize(m.successor())
			for o := int64(1); o <= m.state.Cursor; o++ {
				if (next[o] == "" || next[o][0] == '0'+byte(Rewound)) && !m.mayBeGone[o] {
					t.Fatalf("job %d is lost", o)
				}
			}
		},
	}
}

// Whatever workers, operators and retention do, and wherever a leader crashes, the log loses no job
// and no part of one. A planned change of leader changes nothing at all.
func TestEveryJobIsDoneOrAccountedFor(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m := &model{TB: t, now: 1, entries: [][]byte{nil}, mayBeGone: map[int64]bool{}}
		m.config = Config{
			Group: bsonproto.Group{MaxAttempts: 2, AckTimeoutMillis: 1000}, MayKeep: rapid.IntRange(0, 3).Draw(t, "level") > 0, MaxKept: modelJobs + 1,
		}
		m.failOver()
		t.Repeat(m.actions())
	})
}
