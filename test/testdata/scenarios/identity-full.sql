-- With no key, whole rows stand for themselves: equal ones, all-null ones and ones with no columns.
create table tally (mark text, weight numeric);
alter table tally replica identity full;
insert into tally values ('x', 1.0), ('x', 1.00), ('x', 1.0), (null, null), (null, null), ('', 0);
update tally set weight = weight;
update tally set mark = null, weight = null where ctid = (select max(ctid) from tally where mark = 'x');
delete from tally where ctid = (select min(ctid) from tally where mark is null);
delete from tally;
create table nothing (doomed int);
alter table nothing replica identity full;
insert into nothing values (1);
alter table nothing drop doomed;
insert into nothing select from generate_series(1, 2);
delete from nothing;
