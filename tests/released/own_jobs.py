"""A user's jobs, which log their calls. Each recorded checkpoint has a copy of this file."""

import numpy as np

import mpimr as mr


def log(what):
    with open("calls.log", "a") as file:
        print(what, file=file)


def lengths(line):
    log("map")
    for word in line.split():
        mr.increment("words")
        yield word, len(line)


def median(word, values):
    log("reduce")
    yield word, float(np.median(values))


compiled = mr.job(reduce=mr.mean)(lengths)
python = mr.job(reduce=median)(lengths)
top = mr.job(reduce=mr.sum, top=9)(lengths)
map_only = mr.job()(lengths)
map_only_unsorted = mr.job(sort=False)(lengths)


@mr.job(reduce=mr.mean)
def mean_of_tuples(line):
    for word, length in lengths(line):
        yield word, (-length, length / 4)


@mr.job(reduce=mr.max)
def largest_int(line):
    for word, length in lengths(line):
        yield word, 2**63 - 1 if word == "w0" else length


def warmest(station, countries, readings):
    log("reduce")
    for country in countries if readings else ():
        yield (country, station), max(readings)


def stations(station, country):
    log("map")
    yield station, country


def readings(station, celsius):
    log("map")
    yield station, celsius


def joining(**settings):
    job = mr.job(input=mr.csv(station=str, country=str), reduce=warmest, **settings)(stations)
    job.also(input=mr.csv(station=str, celsius=float))(readings)
    return job


join, join_unsorted, join_top = joining(), joining(sort=False), joining(top=9)


@mr.job(reduce=mr.count)
def by_total(word, total):
    log("second map")
    yield total % 50, None


@mr.steps
def chain(text, *, output):
    mr.run(by_total, mr.run(mr.job(reduce=mr.sum)(lengths), text), output=output)


undeclared = mr.job(reduce=mr.mean)(readings)
missing_floats = mr.job(input=mr.csv(station=str, celsius=float), reduce=mr.mean)(readings)


@mr.steps
def undeclared_chain(table, *, output):
    means = mr.run(undeclared, table, output="means.h5")
    mr.run(mr.job(reduce=mr.max)(readings), means, output=output)
