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
}

func (s sample) rate() float64          { return float64(s.Messages) / s.Elapsed.Seconds() }
func (s sample) cpuPerMessage() float64 { return float64(s.CPU) / float64(s.Messages) }
func (s sample) peak() float64          { return float64(s.PeakBytes) }
func (s sample) p50() float64           { return float64(s.P50) }
func (s sample) p99() float64           { return float64(s.P99) }

func (s sample) String() string {
	text := fmt.Sprintf("%s messages a second, %s of CPU each", formatCount(s.rate()), formatNanos(s.cpuPerMessage()))
	if s.P50 > 0 {
		text += fmt.Sprintf(", p50 %s, p99 %s", formatNanos(s.p50()), formatNanos(s.p99()))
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

// percentile returns the least of the sorted delays that so many percent do not exceed.
func percentile(sorted []time.Duration, percent int) time.Duration {
	return sorted[(len(sorted)*percent+99)/100-1]
}

// A goal is a target for the ratio of RoQ's figure to a peer's.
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
)

func (g goal) isDelay() bool { return g.kind == medianDelay || g.kind == tailDelay }

func (g goal) figure(s sample) float64 {
	switch g.kind {
	case medianDelay:
		return s.p50()
	case tailDelay:
		return s.p99()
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
