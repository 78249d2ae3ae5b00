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
	// perUnit marks a cost for each unit of size, which should not grow with the size.
	perUnit bool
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

// against divides each cost per unit by the same cost at a tenth of the size. A cost that grew with
// the size would be ten times as high, and noise can make it twice.
func (all figures) against(tenth figures) (ratios figures) {
	for i, f := range all {
		if f.perUnit && i < len(tenth) && tenth[i].value > 0 {
			ratios = append(ratios, figure{name: f.name, value: f.value / tenth[i].value, unit: "× the tenth's", limit: 2})
		}
	}
	return ratios
}
