package main

import (
	"errors"
	"fmt"
	"strings"
)

// figure is one result. Its value must stay below limit, unless that is zero.
type figure struct {
	name  string
	value float64
	unit  string
	limit float64
}

type figures []figure

func (f figure) isMissed() bool { return f.limit != 0 && f.value >= f.limit }

func (all figures) String() string {
	var text strings.Builder
	for _, f := range all {
		line := fmt.Sprintf("  %-36s %10.2f %-12s", f.name, f.value, f.unit)
		if f.limit != 0 {
			line += fmt.Sprintf(" target: under %.6g", f.limit)
		}
		if f.isMissed() {
			line += "  MISSED"
		}
		text.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	return text.String()
}

func (all figures) misses() (err error) {
	for _, f := range all {
		if f.isMissed() {
			err = errors.Join(err, fmt.Errorf("%s is %.2f %s, and must be under %.6g", f.name, f.value, f.unit, f.limit))
		}
	}
	return err
}
