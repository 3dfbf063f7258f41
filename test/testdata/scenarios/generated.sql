-- Stored generated columns are in the rows. Virtual ones have no value, but take a place among the attributes.
create table box (
  id int generated always as identity primary key, side int,
  volume numeric generated always as (side::numeric ^ 3) stored,
  word text,
  echo text generated always as (repeat(word, 3000)) stored,
  open bool);
alter table box alter echo set storage external;
insert into box (side, word, open) values (2, 'ho', true), (null, null, false);
update box set open = not open;
update box set word = 'hey';
begin;
alter table box alter volume drop expression;
update box set volume = 0;
alter table box add faces int generated always as (side * 0 + 6) stored;
insert into box (side) values (3);
commit;
delete from box where id = 1;
\since 17
alter table box alter faces set expression as (side * 0 + 5);
update box set side = 4;
\since 18
alter table box add edges bigint generated always as (side * 12) virtual, add lid text default 'flat';
insert into box (side, lid) values (5, 'domed');
update box set open = true;
create table ghost (twice int generated always as (id * 2) virtual not null, id int primary key, tail text);
insert into ghost (id, tail) values (1, 'after the virtual one');
update ghost set id = 2;
delete from ghost;
