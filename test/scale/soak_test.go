package main

import "testing"

func TestGrowthTellsALeakFromWarmUpAndNoise(t *testing.T) {
	t.Parallel()
	var flat, leaking []usage
	for minute := range 20 {
		u := usage{goroutines: 300, descriptors: 100, heap: 10e6}
		leaking = append(leaking, usage{goroutines: 300 + 2*float64(minute), descriptors: 100 + float64(minute), heap: 10e6 + 0.3e6*float64(minute)})
		switch {
		case minute < 5:
			u = usage{}
		case minute == 18:
			u.goroutines = 900
		}
		flat = append(flat, u)
	}
	if err := growth(flat).misses(); err != nil {
		t.Error(err)
	}
	for _, f := range growth(leaking) {
		if !f.isMissed() {
			t.Errorf("a %s of %v passes", f.name, f.value)
		}
	}
}
