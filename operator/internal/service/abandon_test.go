package service

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAnOwnerThatStaysAwayIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var absent absentOwners
		givenUp := make(chan string, 4)
		leave := func(process string) {
			absent.await(processKey{"a1", process}, time.Minute, func() { givenUp <- process })
		}
		leave("gone")
		leave("back")
		leave("twice")
		time.Sleep(30 * time.Second)
		absent.returned(processKey{"a1", "back"})
		absent.returned(processKey{"a1", "twice"})
		leave("twice")
		time.Sleep(45 * time.Second)
		assert.Equal(t, "gone", <-givenUp)
		assert.Empty(t, givenUp)
		time.Sleep(time.Hour)
		assert.Equal(t, "twice", <-givenUp)
		assert.Empty(t, givenUp)
	})
}
