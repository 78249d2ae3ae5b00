package main

import (
	"fmt"
	"slices"
	"time"
)

// A sample is what one turn measured.
type sample struct {
	Messages  int64         `json:"messages"`
	Elapsed   time.Duration `json:"elapsed_ns"`
	CPU       time.Duration `json:"broker_cpu_ns"`
	PeakBytes uint64        `json:"broker_peak_bytes"`
	P50       time.Duration `json:"p50_ns,omitempty"`
	P99       time.Duration `json:"p99_ns,omitempty"`
	P999      time.Duration `json:"p999_ns,omitempty"`
}

// withDelays sorts the delays.
func (s sample) withDelays(delays []time.Duration) sample {
	slices.Sort(delays)
	s.P50, s.P99, s.P999 = permille(delays, 500), permille(delays, 990), permille(delays, 999)
	return s
}

func (s sample) rate() float64          { return float64(s.Messages) / s.Elapsed.Seconds() }
func (s sample) cpuPerMessage() float64 { return float64(s.CPU) / float64(s.Messages) }
func (s sample) peak() float64          { return float64(s.PeakBytes) }

func (s sample) String() string {
	text := fmt.Sprintf("%s messages a second, %s of CPU each", formatCount(s.rate()), formatNanos(s.cpuPerMessage()))
	if s.P50 > 0 {
		text += fmt.Sprintf(", p50 %s, p99 %s, p99.9 %s", formatNanos(float64(s.P50)), formatNanos(float64(s.P99)), formatNanos(float64(s.P999)))
	}
	return text
}

// A result has a case's samples by contender, in the order of the rounds.
type result struct {
	benchmark
	samples map[string][]sample
}

// A spread sums up one figure over the turns.
type spread struct {
	Median float64 `json:"median"`
	Least  float64 `json:"least"`
	Most   float64 `json:"most"`
}

// spreadOf needs at least one value.
func spreadOf(values []float64) spread {
	sorted := slices.Sorted(slices.Values(values))
	n := len(sorted)
	return spread{(sorted[(n-1)/2] + sorted[n/2]) / 2, sorted[0], sorted[n-1]}
}

func spreadOver(samples []sample, figure func(sample) float64) spread {
	var values []float64
	for _, s := range samples {
		values = append(values, figure(s))
	}
	return spreadOf(values)
}

// permille returns the least of the sorted delays that so many in a thousand do not exceed.
func permille(sorted []time.Duration, n int) time.Duration { return sorted[(len(sorted)*n+999)/1000-1] }

// A goal is a target for the ratio of RoQ's figure to a peer's. With a target of 0, the ratio is only reported.
type goal struct {
	kind        goalKind
	peer, label string
	target      float64
}

type goalKind int

const (
	multiple goalKind = iota // a rate, as a multiple of a rival's
	share                    // a rate, as a part of a limit
	medianDelay
	tailDelay
	farTailDelay
)

func (g goal) isDelay() bool { return g.kind >= medianDelay }

func (g goal) figure(s sample) float64 {
	switch g.kind {
	case medianDelay:
		return float64(s.P50)
	case tailDelay:
		return float64(s.P99)
	case farTailDelay:
		return float64(s.P999)
	default:
		return s.rate()
	}
}

func (g goal) isMetBy(ratio float64) bool {
	if g.isDelay() {
		return ratio <= g.target
	}
	return ratio >= g.target
}

// ratio compares RoQ with a goal's peer round by round, if both have run.
func (r result) ratio(g goal) (ratio spread, ok bool) {
	ours, theirs := r.samples[roq], r.samples[g.peer]
	if len(ours) == 0 || len(theirs) == 0 {
		return spread{}, false
	}
	var ratios []float64
	for round := range ours {
		ratios = append(ratios, g.figure(ours[round])/g.figure(theirs[round]))
	}
	return spreadOf(ratios), true
}
