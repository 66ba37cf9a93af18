package main

import (
	"testing"

	"github.com/anishathalye/porcupine"
)

func TestHistoriesInSequence(t *testing.T) {
	write := func(value int64) event { return event{Kind: "write", Value: value} }
	read := func(value, count int64) event { return event{Kind: "read", Value: value, Count: count} }
	lostAdd := event{Kind: "increment", Amount: 3, Unknown: true}
	swap := event{Kind: "swap", Expected: 1, Value: 2, Swapped: true}
	for name, test := range map[string]struct {
		events []event
		legal  bool
	}{
		"a stale read":                      {[]event{write(1), write(2), read(1, 0)}, false},
		"a value that nobody wrote":         {[]event{read(7, 0)}, false},
		"an unknown outcome comes late":     {[]event{lostAdd, read(0, 0), read(0, 3)}, true},
		"an unknown outcome never comes":    {[]event{lostAdd, read(0, 0)}, true},
		"an unknown outcome comes and goes": {[]event{lostAdd, read(0, 3), read(0, 0)}, false},
		"an increment counted twice":        {[]event{lostAdd, read(0, 6)}, false},
		"a swap":                            {[]event{write(1), swap, read(2, 0)}, true},
		"a swap that wins twice":            {[]event{write(1), swap, swap}, false},
	} {
		var history []porcupine.Operation
		for index, next := range test.events {
			next.Call, next.Return = int64(2*index), int64(2*index+1)
			history = append(history, next.operation())
		}
		if porcupine.CheckOperations(rowModel, history) != test.legal {
			t.Errorf("%s: linearizable should be %t", name, test.legal)
		}
	}
}
