package faults

import (
	"slices"
	"testing"
	"time"
)

// soundKeyedHistory has four messages of one ordering key, of which the first is in another Exchange than the rest.
// Each is confirmed before the next is published, but for the last two, which are on their way together.
func soundKeyedHistory() *keyedHistory {
	h := &keyedHistory{Finished: true, Views: []*view{{Name: liveName, Since: -1, Through: forever}}}
	for i, m := range []struct {
		message
		key string
		span
		place
	}{
		{message{0, 1}, "order.1.a", span{10, 15}, place{1, 1}},
		{message{1, 1}, "order.1.b", span{20, 25}, place{2, 1}},
		{message{0, 2}, "order.1.a", span{30, 35}, place{2, 2}},
		{message{1, 2}, "order.1.a", span{30, 35}, place{2, 3}},
	} {
		d := delivery{message: m.message, place: m.place, At: m.Ended}
		h.Published = append(h.Published, &publication{message: m.message, Key: m.key, Attempts: []attempt{{receipt: receipt{span: m.span, place: m.place}}}})
		h.Views[0].Deliveries, h.Named.Deliveries = append(h.Views[0].Deliveries, d), append(h.Named.Deliveries, namedDelivery{delivery: d})
		began := time.Duration(100 + 10*i)
		h.Group.Runs = append(h.Group.Runs, run{message: m.message, span: span{began, began + 5}, Worker: int64(i), Result: succeeded})
	}
	return h
}

// got returns the delivery of the live subscriber's message i, at another time.
func (h *keyedHistory) got(i int, at time.Duration) *delivery {
	d := h.Views[0].Deliveries[i]
	d.At = at
	return &d
}

// addView adds a subscriber that has got some of the live subscriber's messages by the time 60.
func (h *keyedHistory) addView(v view, got ...int) {
	v.Ended = 60
	for _, i := range got {
		v.Deliveries = append(v.Deliveries, *h.got(i, v.Ended))
	}
	h.Views = append(h.Views, &v)
}

// fromLastAt describes a subscriber from the last values, which opens at a time and reads to the end of what is stored then.
func fromLastAt(at time.Duration) view {
	return view{span: span{Began: at}, FromLast: true, Opened: at, Since: at, Through: at}
}

func (h *keyedHistory) addAttempt(at place, duplicate bool) {
	h.Published[0].Attempts = append(h.Published[0].Attempts, attempt{receipt{span: span{50, 55}, place: at}, duplicate})
}

func (h *keyedHistory) addCall(at time.Duration, got *delivery) {
	h.LastCalls = append(h.LastCalls, lastCall{span: span{at - 1, at}, Key: "order.1.a", Got: got})
}

func (h *keyedHistory) addForget(s span) {
	h.LastCalls = append(h.LastCalls, lastCall{span: s, Key: "order.1.a", Forget: true})
}

// killFirstJob makes the first job dead until it is purged.
func (h *keyedHistory) killFirstJob(purged time.Duration) {
	first := h.Published[0].message
	h.HoldOnDead, h.Group.Runs[0].Result = true, failedForGood
	h.Group.Listings = []listing{{Jobs: []deadJob{{message: first}}}}
	h.Group.Calls = []steeringCall{{span: span{purged, forever}, Jobs: []message{first}}}
}

type keyedCases map[string]struct {
	change func(*keyedHistory)
	want   violationKind
}

func (cases keyedCases) run(t *testing.T) {
	t.Helper()
	for name, c := range cases {
		h := soundKeyedHistory()
		c.change(h)
		found := h.check()
		if (c.want == "") != (len(found) == 0) || slices.ContainsFunc(found, func(v violation) bool { return v.kind != c.want }) {
			t.Errorf("%s: found %v, want %q", name, found, c.want)
		}
	}
}

func TestCheckKeyedReaders(t *testing.T) {
	t.Parallel()
	replay := view{Through: 50}
	keyedCases{
		"a replay":                 {func(h *keyedHistory) { h.addView(replay, 0, 1, 2, 3) }, ""},
		"another order":            {func(h *keyedHistory) { h.addView(replay, 0, 1, 3, 2) }, disagreed},
		"against real time":        {func(h *keyedHistory) { h.addView(replay, 1, 0, 2, 3) }, againstTime},
		"all against real time":    {func(h *keyedHistory) { h.Published[1].Attempts[0].span = span{1, 2} }, againstTime},
		"another ordering key":     {func(h *keyedHistory) { h.Published[1].Key = "order.2.a"; h.addView(replay, 1, 0, 2, 3) }, ""},
		"a publisher's order":      {func(h *keyedHistory) { h.addView(view{Since: 40}, 2, 0) }, reordered},
		"a repeat":                 {func(h *keyedHistory) { h.addView(replay, 0, 1, 2, 3, 3) }, repeated},
		"no end":                   {func(h *keyedHistory) { h.addView(replay, 0, 1, 2) }, lost},
		"a reader that left early": {func(h *keyedHistory) { h.addView(view{}, 0, 1) }, ""},
		"a hole before it left":    {func(h *keyedHistory) { h.addView(view{}, 0, 2) }, lost},
		"past retention":           {func(h *keyedHistory) { h.addView(view{Since: 15, Through: 50}, 1, 2, 3) }, ""},
		"expired":                  {func(h *keyedHistory) { h.Published[1].TTL = 1; h.addView(replay, 0, 2, 3) }, ""},
		"a gap":                    {func(h *keyedHistory) { h.Views[0].Errors = []string{"gap"} }, interrupted},
		"garbled":                  {func(h *keyedHistory) { h.addView(view{Deliveries: []delivery{{}}}) }, invented},
		"left unhandled":           {func(h *keyedHistory) { h.Named.Deliveries[3].Unhandled = true }, lost},
		"again after a commit":     {func(h *keyedHistory) { h.Named.Commits = []commit{{After: 1, Offsets: map[int64]int64{2: 1}}} }, repeated},
	}.run(t)
}

func TestCheckKeyedPublishers(t *testing.T) {
	t.Parallel()
	addDelayed := func(h *keyedHistory, delay time.Duration) {
		h.Published = append(h.Published, &publication{message: message{2, 1}, Key: "k", Delay: delay, Attempts: []attempt{{}}})
	}
	keyedCases{
		"a duplicate":               {func(h *keyedHistory) { h.addAttempt(place{1, 1}, true) }, ""},
		"a duplicate elsewhere":     {func(h *keyedHistory) { h.addAttempt(place{2, 9}, true) }, misplaced},
		"a duplicate with no place": {func(h *keyedHistory) { h.addAttempt(place{}, true) }, wrongReceipt},
		"a duplicate of nothing":    {func(h *keyedHistory) { h.Published[0].Attempts[0].Duplicate = true }, wrongReceipt},
		"confirmed twice as new":    {func(h *keyedHistory) { h.addAttempt(place{2, 9}, false) }, storedTwice},
		"read in two places":        {func(h *keyedHistory) { h.Named.Deliveries[3].Offset = 9 }, storedTwice},
		"a delay that has passed":   {func(h *keyedHistory) { h.Published[1].Delay = 5 }, ""},
		"a delay that has not":      {func(h *keyedHistory) { h.Published[1].Delay = 6 }, early},
		"still delayed":             {func(h *keyedHistory) { addDelayed(h, distant); h.StillDelayed = 1 }, ""},
		"still delayed twice":       {func(h *keyedHistory) { addDelayed(h, distant); h.StillDelayed = 2 }, wrongFigure},
		"delayed for ever": {func(h *keyedHistory) {
			addDelayed(h, 1)
			h.Group.Runs = append(h.Group.Runs, run{message: message{2, 1}, span: span{5, 6}, Result: succeeded})
		}, lost},
	}.run(t)
}

func TestCheckOrderedJobs(t *testing.T) {
	t.Parallel()
	keyedCases{
		"a swap":     {func(h *keyedHistory) { h.Group.Runs[2].span = span{140, 145} }, disagreed},
		"an overlap": {func(h *keyedHistory) { h.Group.Runs[0].Ended = 111 }, overlapped},
		"an overlap with a crashed worker": {func(h *keyedHistory) {
			h.Group.Runs[0].Ended, h.Group.Crashes = 111, []crash{{0, span{109, 112}}}
		}, ""},
		"an overlap before the crash": {func(h *keyedHistory) {
			h.Group.Runs[0].Ended, h.Group.Crashes = 115, []crash{{0, span{112, 115}}}
		}, overlapped},
		"an overlap of two keys":   {func(h *keyedHistory) { h.Group.Runs[0].Ended, h.Published[0].Key = 111, "order.2.a" }, ""},
		"passed after a failure":   {func(h *keyedHistory) { h.Group.Runs[0].Result = failed }, unfinished},
		"never run":                {func(h *keyedHistory) { h.Group.Runs = h.Group.Runs[:3] }, unfinished},
		"behind a purged job":      {func(h *keyedHistory) { h.killFirstJob(108) }, ""},
		"behind a job that's dead": {func(h *keyedHistory) { h.killFirstJob(200) }, passedDeadJob},
	}.run(t)
}

func TestCheckLastValues(t *testing.T) {
	t.Parallel()
	keyedCases{
		"each in its time":     {func(h *keyedHistory) { h.addCall(5, nil); h.addCall(18, h.got(0, 18)); h.addCall(50, h.got(3, 50)) }, ""},
		"an old value":         {func(h *keyedHistory) { h.addCall(50, h.got(0, 50)) }, unlinearizable},
		"not the log's last":   {func(h *keyedHistory) { h.addCall(50, h.got(2, 50)) }, unlinearizable},
		"another key's":        {func(h *keyedHistory) { h.addCall(27, h.got(1, 27)) }, unlinearizable},
		"none":                 {func(h *keyedHistory) { h.addCall(50, nil) }, unlinearizable},
		"expired":              {func(h *keyedHistory) { h.Published[3].TTL = 10; h.addCall(50, nil) }, ""},
		"not yet expired":      {func(h *keyedHistory) { h.Published[3].TTL = 30; h.addCall(50, nil) }, unlinearizable},
		"forgotten":            {func(h *keyedHistory) { h.addForget(span{40, 41}); h.addCall(50, nil) }, ""},
		"not forgotten":        {func(h *keyedHistory) { h.addForget(span{40, 41}); h.addCall(50, h.got(3, 50)) }, unlinearizable},
		"perhaps forgotten":    {func(h *keyedHistory) { h.addForget(span{40, forever}); h.addCall(50, h.got(3, 50)) }, ""},
		"forgotten, then back": {func(h *keyedHistory) { h.addForget(span{40, forever}); h.addCall(45, nil); h.addCall(50, h.got(3, 50)) }, unlinearizable},

		"from the last values":     {func(h *keyedHistory) { h.addView(fromLastAt(50), 3, 1) }, ""},
		"from last, and then live": {func(h *keyedHistory) { h.addView(fromLastAt(27), 0, 1, 2, 3) }, ""},
		"from an old value":        {func(h *keyedHistory) { h.addView(fromLastAt(50), 0, 1, 2, 3) }, unlinearizable},
		"without a key":            {func(h *keyedHistory) { h.addView(fromLastAt(50), 3) }, unlinearizable},
		"without a forgotten key":  {func(h *keyedHistory) { h.addForget(span{40, 41}); h.addView(fromLastAt(50), 1) }, ""},
		"a miss after the last":    {func(h *keyedHistory) { h.addView(fromLastAt(32), 0, 1, 3) }, lost},
		"going back":               {func(h *keyedHistory) { h.addView(fromLastAt(32), 1, 3, 2) }, disagreed},
	}.run(t)
}

func TestPlannedMovesStayWithinTheLimits(t *testing.T) {
	t.Parallel()
	seen, before := map[int]bool{}, 1
	for _, p := range planMoves(1, 200, true) {
		if p.exchanges != before-1 && p.exchanges != before+1 {
			t.Fatalf("a move goes from %d Exchanges to %d", before, p.exchanges)
		}
		seen[p.exchanges], before = true, p.exchanges
	}
	if len(seen) != mostKeyedExchanges || !seen[1] || !seen[mostKeyedExchanges] {
		t.Errorf("the moves lead to %v Exchanges", seen)
	}
}
