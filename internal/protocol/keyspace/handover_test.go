package keyspace

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/roq-go/roq/bsonproto"
)

// The model has a key space of three points, which is the least that lets three Exchanges have neighbours.
const points, exchanges = 3, 3

// content is what an Exchange's table has for a point, compared with all that was ever confirmed for it.
type content uint8

const (
	absent content = iota
	stale
	current
)

type node struct {
	home  Home
	table [points]content
	// fenced says, for each point, that a reader passes all its earlier messages before those that this Exchange takes next.
	fenced [points]bool
	gone   bool

	// A crash resets the rest.
	view     int
	progress Progress
	// pending is a step that was decided and has not taken effect yet, with what it was decided from and leads to.
	pending   Step
	was, next Home
	// source is the Exchange to which a connection is open, and sourceRange and hasFence what that has answered.
	source      int
	sourceRange bsonproto.KeyRange
	hasFence    bool
}

// world is comparable, so that the search can tell which ones it has seen.
type world struct {
	nodes [exchanges + 1]node // by ID
	// The GCM's present map is the script's at the index gcm.
	gcm int
	// lost marks the points whose tables went with a discarded Exchange.
	lost [points]bool
}

// model is a script of the GCM's maps, and the decisions under test.
type model struct {
	maps []bsonproto.KeyMap
	// discards has, by index of the map that follows, the Exchange that an operator discards.
	discards map[int]int
	next     func(Progress, int, Home, bsonproto.KeyMap) (Step, Home, Progress)
}

func newModel() *model {
	first := bsonproto.KeyMap{Version: 1, Homes: []bsonproto.KeyHome{{KeyRange: bsonproto.KeyRange{To: points}, Exchange: 1}}}
	return &model{maps: []bsonproto.KeyMap{first}, discards: map[int]int{}, next: Progress.Next}
}

func (m *model) last() bsonproto.KeyMap { return m.maps[len(m.maps)-1] }

func (m *model) begin(from, to int64, source, target int) *model {
	begun, err := Begin(m.last(), bsonproto.KeyMove{KeyRange: bsonproto.KeyRange{From: from, To: to}, Source: source, Target: target})
	if err != nil {
		panic(err)
	}
	m.maps = append(m.maps, begun)
	return m
}

func (m *model) move(from, to int64, source, target int) *model {
	m.maps = append(m.begin(from, to, source, target).maps, Finish(m.last()))
	return m
}

func (m *model) discard(exchange int) *model {
	next, err := Without(m.last(), exchange, 0)
	if err != nil {
		panic(err)
	}
	m.discards[len(m.maps)] = exchange
	m.maps = append(m.maps, next)
	return m
}

func eachPoint(r bsonproto.KeyRange, do func(point int64)) {
	for point := r.From; point < r.To; point++ {
		do(point)
	}
}

// steps yields the worlds that one event can lead to, and whether that event is a fault or a message.
func (m *model) steps(w world, yield func(next world, isProgress bool)) {
	if next, ok := m.advanceGCM(w); ok {
		yield(next, true)
	}
	for id := 1; id <= exchanges; id++ {
		n := w.nodes[id]
		if n.gone {
			continue
		}
		yield(m.act(w, id), true)
		for view := range w.gcm + 1 {
			if view > n.view {
				next := w
				next.nodes[id].view = view
				yield(next, true)
			}
			yield(crash(w, id, view), false) // The next leader may have any older map.
		}
		eachPoint(n.home.Keys, func(point int64) { yield(publish(w, id, point), false) })
	}
}

func (m *model) advanceGCM(w world) (world, bool) {
	if w.gcm == len(m.maps)-1 {
		return w, false
	}
	now := m.maps[w.gcm]
	w.gcm++
	if id := m.discards[w.gcm]; id != 0 {
		eachPoint(Span(RangeOf(now, id), w.nodes[id].home.Keys), func(point int64) { w.lost[point] = true })
		w = crash(w, id, 0)
		w.nodes[id] = node{gone: true}
		return w, true
	}
	return w, now.Move == nil || HasTakenOver(now.Move.Target, w.nodes[now.Move.Target].home, now)
}

// crash ends an Exchange's leadership, and with that every connection to it.
func crash(w world, id, view int) world {
	w = fail(w, id)
	w.nodes[id].view = view
	for other := range w.nodes {
		if w.nodes[other].source == id {
			w.nodes[other].source = 0
		}
	}
	return w
}

func fail(w world, id int) world {
	n := w.nodes[id]
	w.nodes[id] = node{home: n.home, table: n.table, fenced: n.fenced, view: n.view}
	return w
}

func publish(w world, id int, point int64) world {
	for other := range w.nodes {
		if n := &w.nodes[other]; other != id {
			n.table[point], n.fenced[point] = min(n.table[point], stale), false
			n.hasFence = n.hasFence && !n.sourceRange.Contains(point)
		}
	}
	return w
}

// act lets an Exchange decide its next step, or carry that out. Anything may happen between the two.
func (m *model) act(w world, id int) world {
	n := &w.nodes[id]
	step := n.pending
	n.pending = Rest
	switch step {
	case Rest:
		n.was = n.home
		n.pending, n.next, n.progress = m.next(n.progress, id, n.home, m.maps[n.view])
		if n.pending == Copy {
			n.source = m.maps[n.view].Move.Source
		}
	case Tidy:
		for point := range int64(points) {
			if !n.was.Keys.Contains(point) {
				n.table[point] = absent
			}
		}
	case Copy, Cut:
		return m.copy(w, id, step)
	case Adopt, TakeOver:
		if n.home != n.was {
			return fail(w, id)
		}
		eachPoint(n.sourceRange, func(point int64) { n.fenced[point] = n.hasFence })
		n.home, n.source, n.sourceRange, n.hasFence = n.next, 0, bsonproto.KeyRange{}, false
	}
	return w
}

func (m *model) copy(w world, id int, step Step) world {
	n := &w.nodes[id]
	source := &w.nodes[n.source]
	if n.source == 0 || source.gone {
		return fail(w, id)
	}
	after, err := HandOver(n.source, source.home, m.maps[source.view], n.next.Version)
	if err != nil {
		return fail(w, id)
	}
	n.sourceRange = m.maps[source.view].Move.KeyRange
	if step == Cut {
		source.home, n.hasFence = after, true
	}
	eachPoint(n.sourceRange, func(point int64) {
		if step == Copy && n.table[point] != absent { // The copy only adds, so what was there would spoil it.
			n.table[point] = stale
		} else {
			n.table[point] = source.table[point]
		}
	})
	return w
}

func (w world) check() error {
	for point := range int64(points) {
		homes := 0
		for id, n := range w.nodes {
			if !n.home.Keys.Contains(point) {
				continue
			}
			homes++
			if !w.lost[point] && (n.table[point] != current || !n.fenced[point]) {
				return fmt.Errorf("Exchange %d has the point %d without its table or its fence: %+v", id, point, w)
			}
		}
		if homes > 1 {
			return fmt.Errorf("the point %d has two homes: %+v", point, w)
		}
	}
	return nil
}

// isDone reports whether the script has ended, with each Exchange at home and its tables tidy.
func (m *model) isDone(w world) bool {
	for id, n := range w.nodes {
		for point := range int64(points) {
			isOwn := RangeOf(m.last(), id).Contains(point)
			if n.home.Keys.Contains(point) != isOwn || !isOwn && n.table[point] != absent {
				return false
			}
		}
	}
	return w.gcm == len(m.maps)-1
}

// explore checks every world that can be reached, and that each can reach the end without any further fault.
func (m *model) explore() (worlds int, _ error) {
	var first world
	first.nodes[1] = node{table: [points]content{current, current, current}, fenced: [points]bool{true, true, true}}
	all, numbers, leadingTo := []world{first}, map[world]int{first: 0}, [][]int{nil}
	var ending []int
	for i := 0; i < len(all); i++ {
		if err := all[i].check(); err != nil {
			return 0, err
		}
		if m.isDone(all[i]) {
			ending = append(ending, i)
		}
		m.steps(all[i], func(next world, isProgress bool) {
			number, seen := numbers[next]
			if !seen {
				number = len(all)
				all, leadingTo, numbers[next] = append(all, next), append(leadingTo, nil), number
			}
			if isProgress {
				leadingTo[number] = append(leadingTo[number], i)
			}
		})
	}
	canEnd := make([]bool, len(all))
	for ; len(ending) > 0; ending = ending[1:] {
		if i := ending[0]; !canEnd[i] {
			canEnd[i], ending = true, append(ending, leadingTo[i]...)
		}
	}
	if stuck := slices.Index(canEnd, false); stuck >= 0 {
		return 0, fmt.Errorf("the script cannot end from %+v", all[stuck])
	}
	return len(all), nil
}

func TestEveryOrderOfStepsAndCrashes(t *testing.T) {
	for name, m := range map[string]*model{
		"a split":                        newModel().move(1, 3, 1, 2),
		"a split, and a merge back":      newModel().move(1, 3, 1, 2).move(1, 3, 2, 1),
		"a split of a split":             newModel().move(1, 3, 1, 2).move(2, 3, 2, 3),
		"a merge into the new Exchange":  newModel().move(2, 3, 1, 2).move(0, 2, 1, 2),
		"the target is discarded":        newModel().begin(1, 3, 1, 2).discard(2).move(2, 3, 1, 3),
		"the source is discarded":        newModel().begin(1, 3, 1, 2).discard(1).move(0, 1, 2, 3),
		"a home is discarded after that": newModel().move(1, 3, 1, 2).discard(2),
	} {
		t.Run(name, func(t *testing.T) {
			if len(m.discards) == 0 && len(m.maps) > 3 && os.Getenv("ROQ_TEST_LONG") == "" {
				t.Skip("two whole moves take ROQ_TEST_LONG=1")
			}
			t.Parallel()
			worlds, err := m.explore()
			if err != nil {
				t.Fatal(err)
			}
			t.Logf("%d worlds", worlds)
		})
	}
}

func TestTheModelCatchesASkippedStep(t *testing.T) {
	for _, skipped := range []Step{Tidy, Cut} {
		m := newModel().move(1, 3, 1, 2)
		m.next = func(p Progress, id int, home Home, keys bsonproto.KeyMap) (Step, Home, Progress) {
			step, next, p := p.Next(id, home, keys)
			if step == skipped {
				step = Rest
			}
			return step, next, p
		}
		if _, err := m.explore(); err == nil {
			t.Errorf("the model passes without step %d", skipped)
		}
	}
}
