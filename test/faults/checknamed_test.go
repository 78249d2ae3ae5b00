package faults

import "testing"

func TestCheckNamed(t *testing.T) {
	t.Parallel()
	// A negative number is a message that is not handled.
	got := func(numbers ...int) (all []namedDelivery) {
		for _, n := range numbers {
			all = append(all, namedDelivery{numbered(max(n, -n)).Deliveries[0], n < 0})
		}
		return all
	}
	committed, closed := []commit{{2, map[int64]int64{1: 2}, nil}}, []commit{{2, map[int64]int64{1: 2}, new(at(10))}}
	for name, c := range map[string]struct {
		log   namedLog
		fault []span
		want  []violationKind
	}{
		"all, once":                      {log: namedLog{Deliveries: got(1, 2, 3), Commits: committed}},
		"again, without a commit":        {log: namedLog{Deliveries: got(1, 2, 1, 2, 3)}},
		"again, beyond the commit":       {log: namedLog{Deliveries: got(1, 2, -3, 3), Commits: committed}},
		"again, after a commit":          {log: namedLog{Deliveries: got(1, 2, 2, 3), Commits: committed}, fault: []span{at(10)}, want: []violationKind{repeated}},
		"again, after a close":           {log: namedLog{Deliveries: got(1, 2, 2, 3), Commits: closed}, want: []violationKind{repeated}},
		"again, after closing in faults": {log: namedLog{Deliveries: got(1, 2, 2, 3), Commits: closed}, fault: []span{at(10)}},
		"one missed":                     {log: namedLog{Deliveries: got(1, 3)}, want: []violationKind{lost}},
		"one never handled":              {log: namedLog{Deliveries: got(1, -2, 3)}, want: []violationKind{lost}},
		"one handled too late":           {log: namedLog{Deliveries: got(1, -2, 3, 2)}, want: []violationKind{reordered}},
		"a gap":                          {log: namedLog{Deliveries: got(1, 2, 3), Errors: []string{"gap"}}, want: []violationKind{interrupted}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			expect(t, history{Published: [][]status{{confirmed, confirmed, confirmed}}, Named: &c.log, Disturbances: c.fault}, c.want...)
		})
	}
}
