ACTC ?= actc

run: main
	./main

main: main.c rms_norm.c
	$(CC) -O2 -Wall -Wextra -Werror $^ -lm -o $@

rms_norm.c: model.py
	$(ACTC) export model.py:rms_norm --arg 'f32[n,4]' --arg 'f32[4]' -o .
