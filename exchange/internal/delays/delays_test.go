package delays

import (
	"bytes"
	"cmp"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/roq-go/roq/internal/message"
)

// model is a leader with its log, and a plain list of what is delayed.
type model struct {
	schedule Schedule
	summary  Summary
	log      [][]byte
	waiting  []Message
	numbers  int64
}

func (m *model) write(t *rapid.T, u Update) {
	m.log = append(m.log, u.Encode())
	change, err := ParseChange(u.Encode())
	if err != nil {
		t.Fatal(err)
	}
	m.summary.Apply(change, int64(len(m.log)))
	m.schedule.Apply(u, int64(len(m.log)))
}

func numbersOf(messages []Message) (numbers []int64) {
	for _, m := range messages {
		numbers = append(numbers, m.Number)
	}
	return numbers
}

func (m *model) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"delay": func(t *rapid.T) {
			var u Update
			step := rapid.Int64Range(0, 50).Draw(t, "step")
			for i := range rapid.Int64Range(1, 200).Draw(t, "count") {
				m.numbers++
				u.Add(i*step%100, m.numbers, 10, 0)
			}
			m.waiting = append(m.waiting, u.Added...)
			m.write(t, u)
		},
		"release": func(t *rapid.T) {
			now, most := rapid.Int64Range(0, 100).Draw(t, "now"), rapid.IntRange(0, 300).Draw(t, "most")
			slices.SortFunc(m.waiting, func(a, b Message) int { return cmp.Or(cmp.Compare(a.Due, b.Due), cmp.Compare(a.Number, b.Number)) })
			n := 0
			for n < min(max(most, 1), len(m.waiting)) && m.waiting[n].Due <= now {
				n++
			}
			if next, ok := m.schedule.NextDue(); ok != (len(m.waiting) > 0) || ok && next != m.waiting[0].Due {
				t.Fatalf("the next is due at %d", next)
			}
			due := m.schedule.TakeDue(now, most*10)
			if got, want := numbersOf(due), numbersOf(m.waiting[:n]); !slices.Equal(got, want) {
				t.Fatalf("released %v, want %v", got, want)
			}
			m.waiting = m.waiting[n:]
			var u Update
			u.Remove(due)
			m.write(t, u)
		},
		"carry": func(t *rapid.T) {
			var u Update
			oldest := m.schedule.TakeOldest(rapid.Int64Range(0, int64(len(m.log))+1).Draw(t, "before"), 1500)
			u.Remove(oldest)
			for _, old := range oldest {
				u.Add(old.Due, old.Number, old.Size(), 0)
			}
			m.write(t, u)
			m.write(t, Update{Change: Change{From: m.schedule.FirstEntry()}})
		},
		"change leader": func(t *rapid.T) {
			m.schedule = Schedule{}
			for index := m.summary.From; index != 0 && index <= int64(len(m.log)); index++ {
				u, err := ParseUpdate(m.log[index-1])
				if err != nil {
					t.Fatal(err)
				}
				m.schedule.Apply(u, index)
			}
		},
		"": func(t *rapid.T) {
			if c := m.schedule.Correction(m.summary); c.Change != (Change{}) || m.summary.Count != int64(len(m.waiting)) || m.summary.LastNumber != m.numbers {
				t.Fatalf("the summary is %+v with %d waiting, and the schedule differs by %+v", m.summary, len(m.waiting), c)
			}
		},
	}
}

func TestEachMessageIsReleasedOnceAndInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { t.Repeat(new(model).actions()) })
}

func TestAStepOfTheWallClockShortensNoDelay(t *testing.T) {
	const minute, hour = 60_000_000, 3600_000_000
	c := Clock{Origin: 10 * hour}
	// A minute on, the wall clock turns out to have been an hour behind.
	now := c.Now(time.Minute)
	u := c.NewUpdate(now, now+hour)
	u.Add(u.Due(message.Attributes{Delay: time.Minute}), 1, 1, 0)
	u.Add(u.Due(message.Attributes{AtMicros: now + hour + minute}), 2, 1, 0)
	if jittered := c.NewUpdate(now, now+hour+5000); jittered.Skew != u.Skew {
		t.Errorf("the skew went from %d to %d without a step", u.Skew, jittered.Skew)
	}
	for leader, takesOverAt := range map[string]int64{"the same": now, "a right clock": now + hour, "a clock behind": now - hour} {
		read, err := ParseUpdate(u.Encode())
		if takesOverAt != now {
			read.Inherit(takesOverAt)
		}
		for _, m := range read.Added {
			if late := m.Due - takesOverAt - minute; late < 0 || late > 2 || err != nil {
				t.Errorf("with %s, message %d is %d µs late: %v", leader, m.Number, late, err)
			}
		}
	}
}

func TestATTLCountsFromWhenTheMessageWasDue(t *testing.T) {
	encode := func(a message.Attributes) []byte {
		var b message.Batch
		b.AppendWith(a.AppendBlock(nil), []byte("key"), nil, nil)
		return b.Bytes
	}
	for _, test := range [][2]message.Attributes{
		{{Delay: time.Hour}, {}},
		{{AtMicros: 1, TTL: time.Minute, Headers: message.Headers("a:1\n")}, {TTL: 59 * time.Second, Headers: message.Headers("a:1\n")}},
		{{Delay: time.Hour, TTL: time.Second}, {TTL: time.Nanosecond}},
	} {
		if got, want := AppendDue(nil, encode(test[0]), 1_000_000), encode(test[1]); !bytes.Equal(got, want) {
			t.Errorf("a second late, %+v became %q, want %q", test[0], got, want)
		}
	}
}
